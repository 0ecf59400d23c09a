import { createSessions } from 'stalebound'
import { describe, expect, test } from 'vitest'
import { type Backend, times, unique } from './backend.js'

export function sessionContract(backend: Backend) {
  const open = (options = {}) =>
    createSessions<any>({ ...backend.options, name: unique(), idle: '1h', absolute: '12h', ...options })

  describe('sessions', () => {
    test('data comes back as it went in, as a copy', async () => {
      const sessions = open()
      for (const data of [{ at: new Date(5), n: 1n, roles: new Set(['a b\n']) }, 0, '', false, null]) {
        expect(await sessions.get(await sessions.create(data, { owner: 1 }))).toEqual(data)
      }
      const cart = { items: [1] }
      const id = await sessions.create(cart)
      cart.items.push(2)
      ;(await sessions.get(id)).items.push(3)
      expect(await sessions.get(id)).toEqual({ items: [1] })
      expect(await open().get(id)).toBeUndefined()
      for (const junk of ['', `${id}x`, 'x'.repeat(100_000)]) expect(await sessions.get(junk)).toBeUndefined()
    })

    test('a touch leaves the data that another request saved', async () => {
      const sessions = open()
      const id = await sessions.create('old')
      expect([await sessions.update(id, 'new'), await sessions.touch(id)]).toEqual([true, true])
      expect(await sessions.get(id)).toBe('new')
    })

    const endings = {
      destroy: (sessions, id) => sessions.destroy(id),
      rotate: (sessions, id) => sessions.rotate(id),
      destroyAll: (sessions) => sessions.destroyAll('ann'),
    }
    test.each(Object.keys(endings))('after %s, nothing brings a session back', async (ending) => {
      const sessions = open()
      expect(await sessions.createWithId('from-a-framework', 1, { owner: 'ann' })).toBe(true)
      expect(await sessions.createWithId('from-a-framework', 2)).toBe(false)
      for (const id of ['from-a-framework', await sessions.create(1, { owner: 'ann' })]) {
        await endings[ending](sessions, id)
        expect(await sessions.update(id, 2)).toBe(false)
        expect(await sessions.createWithId(id, 2)).toBe(false)
        expect(await sessions.touch(id)).toBe(false)
        expect(await sessions.rotate(id)).toBeUndefined()
        expect(await sessions.get(id)).toBeUndefined()
        expect(await sessions.destroy(id)).toBe(false)
      }
    })

    test('nor after it sat idle, or was destroyed before its first save', async () => {
      const sessions = open({ idle: '20ms' })
      await sessions.createWithId('idle', 1)
      await sessions.destroy('unsaved')
      await backend.pass(20)
      expect([await sessions.get('idle'), await sessions.update('idle', 2)]).toEqual([undefined, false])
      expect([await sessions.createWithId('idle', 2), await sessions.createWithId('unsaved', 2)]).toEqual([
        false,
        false,
      ])
    })

    test('no use or rotation takes a session past its absolute deadline', async () => {
      const name = unique()
      let id = await open({ name, idle: '80ms', absolute: '80ms' }).create(1)
      const sessions = open({ name })
      await sessions.update(id, 2)
      id = (await sessions.rotate(id)) ?? id
      await sessions.get(id)
      await sessions.touch(id)
      await backend.pass(80)
      expect(await sessions.get(id)).toBeUndefined()
    })

    test('of rotations at once, one wins', async () => {
      const sessions = open()
      const id = await sessions.create('data')
      const rotated = (await Promise.all(times(5, () => sessions.rotate(id)))).filter(
        (id) => id !== undefined,
      )
      expect(await Promise.all(rotated.map((id) => sessions.get(id)))).toEqual(['data'])
    })

    test("destroyAll ends an owner's sessions, rotated and adopted ones too, and nobody else's", async () => {
      const sessions = open()
      const ids = await Promise.all(times(600, (i) => sessions.create(i, { owner: 7 })))
      ids[0] = (await sessions.rotate(ids[0]!))!
      await sessions.update(ids[1]!, 'kept its owner')
      await sessions.destroy(ids[2]!)
      ids.push(await sessions.create('anonymous'))
      await sessions.update(ids[600]!, 'logged in', { owner: '7' })
      const spared = [await sessions.create(1, { owner: 7 }), await sessions.create(2, { owner: 7 })]
      await sessions.update(spared[0]!, 1, { owner: 8 })
      await sessions.update(spared[1]!, 2, { owner: null })

      expect(await sessions.destroyAll(7)).toBe(600)
      expect(new Set(await Promise.all(ids.map((id) => sessions.get(id))))).toEqual(new Set([undefined]))
      expect(await Promise.all(spared.map((id) => sessions.get(id)))).toEqual([1, 2])
      expect(await sessions.get(await sessions.create('again', { owner: 7 }))).toBe('again')
    })

    test('a rotation that races destroyAll does not escape it', async () => {
      const sessions = open()
      const ids = await Promise.all(times(40, () => sessions.create(1, { owner: 'ann' })))
      const early = ids.slice(0, 20).map((id) => sessions.rotate(id))
      await Promise.resolve()
      const ending = sessions.destroyAll('ann')
      const rotated = await Promise.all([...early, ...ids.slice(20).map((id) => sessions.rotate(id))])
      expect(await ending).toBe(40)
      for (const id of rotated) expect(await sessions.get(id ?? '')).toBeUndefined()
    })
  })
}
