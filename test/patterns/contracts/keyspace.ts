import { createKeyspace } from 'stalebound'
import { describe, expect, test } from 'vitest'
import { about, type Backend, code, HOUR, times, unique } from './backend.js'

/** Each server gets the tests for what it has, so none is skipped. */
const testIf = (applies: boolean) => (applies ? test : () => {})

export function keyspaceContract(backend: Backend, { hasFieldExpiry = true } = {}) {
  const keyspace = () => createKeyspace({ ...backend.options, prefix: `${unique()}:` })

  describe.each(hasFieldExpiry ? ['keys', 'hash fields'] : ['keys'])('%s', (level) => {
    const open = () => (level === 'keys' ? keyspace() : keyspace().hash('h'))

    test('a value is there until its TTL or its date', async () => {
      const keys = open()
      await keys.set('long', '', { ttl: '1h' })
      await keys.set('short', 'x', { ttl: '20ms' })
      await keys.set('past', 'x', { at: new Date(0) })
      await keys.set('dated', 'x', { at: new Date(Date.now() + 2 * HOUR) })
      await backend.pass(20)
      expect([await keys.get('long'), await keys.get('short'), await keys.get('past')]).toEqual([
        '',
        undefined,
        undefined,
      ])
      expect([await keys.ttlMs('long'), await keys.ttlMs('short')]).toEqual([about(HOUR), 'missing'])
      expect(await keys.ttlMs('dated')).toBeGreaterThan(HOUR)
    })

    test('conditions, and keepTtl, which never makes a key without a TTL', async () => {
      const keys = open()
      expect(await keys.set('a', '1', { ttl: '1h', if: 'present' })).toBe(false)
      expect(await keys.set('a', '2', { keepTtl: true })).toBe(false)
      expect(await keys.set('a', '3', { ttl: '1h', if: 'absent' })).toBe(true)
      expect(await keys.set('a', '4', { ttl: '2h', if: 'absent' })).toBe(false)
      expect(await keys.set('a', '5', { keepTtl: true })).toBe(true)
      expect([await keys.get('a'), await keys.ttlMs('a')]).toEqual(['5', about(HOUR)])
      expect(await keys.set('a', '6', { persist: true, if: 'present' })).toBe(true)
      expect(await keys.ttlMs('a')).toBe('persistent')
    })

    test('expire with NX, XX, GT and LT; persist; slide; delete', async () => {
      const keys = open()
      expect(await keys.expire('a', '1h')).toBe(false)
      await keys.set('a', 'x', { persist: true })
      const steps = [
        ['1h', 'XX'],
        ['1h', 'GT'],
        ['2h', 'NX'],
        ['3h', 'NX'],
        ['1h', 'GT'],
        ['3h', 'GT'],
        ['4h', 'LT'],
        ['1h', 'LT'],
      ] as const
      const answers = []
      for (const [ttl, condition] of steps) answers.push(await keys.expire('a', ttl, condition))
      expect(answers).toEqual([false, false, true, false, false, true, false, true])
      expect([await keys.get('a', { slide: '5h' }), await keys.ttlMs('a')]).toEqual(['x', about(5 * HOUR)])
      expect([await keys.persist('a'), await keys.persist('a')]).toEqual([true, false])
      expect([await keys.delete('a'), await keys.delete('a')]).toEqual([true, false])
      expect([await keys.get('a', { slide: '1h' }), await keys.ttlMs('a')]).toEqual([undefined, 'missing'])
    })

    test('a counter gets its TTL once, and loses no increment', async () => {
      const keys = open()
      await keys.increment('n', { ttl: '1h', by: -5 })
      const counts = await Promise.all(times(20, () => keys.increment('n', { ttl: '9h' })))
      expect(counts.sort((a, b) => a - b)).toEqual(times(20, (i) => i - 4))
      expect(await keys.ttlMs('n')).toEqual(about(HOUR))
    })

    test('a counter is exact up to 2⁵³ − 1, and what is no counter is left alone', async () => {
      const keys = open()
      await keys.increment('n', { ttl: '1h', by: Number.MAX_SAFE_INTEGER - 1 })
      expect(await keys.increment('n', { ttl: '1h' })).toBe(Number.MAX_SAFE_INTEGER)
      for (const text of [String(Number.MAX_SAFE_INTEGER), 'x', '', '1.5', '01', '-0', ' 1', '1e3']) {
        await keys.set('n', text, { persist: true })
        await expect(keys.increment('n', { ttl: '1h' })).rejects.toMatchObject(code('INVALID_VALUE'))
        expect([await keys.get('n'), await keys.ttlMs('n')]).toEqual([text, 'persistent'])
      }
    })

    test('any text is a key', async () => {
      const keys = level === 'keys' ? createKeyspace(backend.options) : open()
      const id = unique()
      for (const key of ['{}', '}{', '{}a}', '{a}b', '{', 'é😀', '\r\n', '__proto__', ' '].map(
        (key) => key + id,
      )) {
        expect(await keys.set(key, key, { ttl: '1h', if: 'absent' })).toBe(true)
        expect(await keys.get(key)).toBe(key)
      }
    })
  })

  testIf(hasFieldExpiry)(
    'a hash has its live fields, and goes with the last or with its own TTL',
    async () => {
      const keys = keyspace()
      const hash = keys.hash('h')
      await hash.set('__proto__', 'x', { ttl: '1h' })
      await hash.set('brief', 'y', { ttl: '20ms' })
      await keys.hash('brief').set('f', 'x', { ttl: '20ms' })
      await backend.pass(20)
      expect(Object.entries(await hash.getAll())).toEqual([['__proto__', 'x']])
      expect(await keys.hash('brief').getAll()).toEqual({})
      expect(await keys.ttlMs('h')).toBe('persistent')
      // Redis removes the emptied key in the background.
      await expect.poll(() => keys.ttlMs('brief'), { timeout: 20_000 }).toBe('missing')
      await keys.expire('h', '20ms')
      await backend.pass(20)
      expect(await hash.get('__proto__')).toBeUndefined()
    },
  )

  testIf(hasFieldExpiry)('strings and hashes are not mixed up', async () => {
    const keys = keyspace()
    await keys.set('s', 'x', { ttl: '1h' })
    await keys.hash('h').set('f', 'x', { ttl: '1h' })
    await expect(keys.get('h')).rejects.toMatchObject(code('WRONG_TYPE'))
    await expect(keys.increment('h', { ttl: '1h' })).rejects.toMatchObject(code('WRONG_TYPE'))
    await expect(keys.hash('s').set('f', 'x', { ttl: '1h' })).rejects.toMatchObject(code('WRONG_TYPE'))
  })

  testIf(!hasFieldExpiry)(
    'without field expiry, the error names the version and nothing is written',
    async () => {
      const keys = keyspace()
      const hash = keys.hash('h')
      const calls = [
        () => hash.set('f', 'x', { ttl: '1h' }),
        () => hash.increment('f', { ttl: '1h' }),
        () => hash.get('f', { slide: '1h' }),
        () => hash.expire('f', '1h'),
        () => hash.persist('f'),
        () => hash.ttlMs('f'),
      ]
      for (const call of calls) {
        await expect(call()).rejects.toMatchObject({
          code: 'UNSUPPORTED',
          message: expect.stringMatching(/Redis 7\.4/),
        })
      }
      expect(await keys.ttlMs('h')).toBe('missing')
    },
  )

  test('prefixes are views of one set of keys', async () => {
    const id = unique()
    await createKeyspace({ ...backend.options, prefix: `${id}:` }).set(42, 'x', { ttl: '1h' })
    expect(await createKeyspace(backend.options).get(`${id}:42`)).toBe('x')
  })
}
