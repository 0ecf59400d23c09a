import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { startRelay } from '../support/relay.js'
import { startRedis } from '../support/servers.js'
import { DROPS, fleetOf, pastTheLag, range } from './fleet.js'
import { LOSSES, startAddress } from './losses.js'
import { deferred } from './source.js'

const STRONG = { consistency: 'strong' }
const KEEP = { afterFailover: 'keep' }

describe.concurrent.each(Object.keys(LOSSES))('%s', (loss) => {
  test.for(['invalidate', 'invalidateTag', 'clear', 'set', 'write'])(
    'does not undo %s',
    async (how, context) => {
      const fleet = fleetOf(context)
      const server = await LOSSES[loss](fleet)
      const instances = [fleet.join(server), fleet.join(server), fleet.join(server, {}, { near: true })]
      for (const { fill } of instances) await fill()
      await server.remember()
      await DROPS[how](instances[0], () => fleet.source.change('a'))
      await server.forget()
      await pastTheLag()
      for (const { fill } of [fleet.join(server), ...instances]) expect(await fill()).toBe(2)
    },
  )

  test.for(['drop', 'keep'])('brings back no strong value, with afterFailover %s', async (mode, context) => {
    const fleet = fleetOf(context)
    const server = await LOSSES[loss](fleet)
    const { rows, fill, declare } = fleet.join(server, STRONG, { afterFailover: mode })
    await fill()
    await server.remember()
    await rows.write('a', () => fleet.source.change('a'))
    await server.forget()
    // Another resource is the first to meet the new server.
    await fill('b', declare('other'))
    expect(await rows.get('a')).toBe(2)
    expect(await fill()).toBe(2)
  })

  test("keeps bounded entries with afterFailover 'keep', but not for a cache without it", async (context) => {
    const fleet = fleetOf(context)
    const server = await LOSSES[loss](fleet)
    const [keeper, dropper] = [fleet.join(server, {}, KEEP), fleet.join(server)]
    await keeper.fill()
    await dropper.fill()
    await server.remember()
    await server.forget()
    await keeper.fill('b')
    await dropper.fill('b', dropper.declare('other'))
    expect(await keeper.rows.getEntry('a')).toMatchObject({ value: 1, source: 'redis' })
    expect(await dropper.rows.getEntry('a')).toMatchObject({ source: 'load' })
  })

  test('voids a lease from before it', async (context) => {
    const fleet = fleetOf(context)
    const server = await LOSSES[loss](fleet)
    const [a, b] = [fleet.join(server), fleet.join(server)]
    const load = fleet.source.hold()
    const reading = a.rows.get('a')
    await load.started
    await server.remember()
    await DROPS.invalidate(b, () => fleet.source.change('a'))
    await server.forget()
    await a.fill('b')
    load.release()
    await reading.then(a.idle)
    expect(await b.fill()).toBe(2)
  })
})

describe.concurrent('a server that', () => {
  async function expectSteady(instances, source) {
    for (const key of range(6)) for (const { fill } of instances) await fill(key)
    for (const { fill } of instances) await fill()
    const before = source.loads
    for (const key of range(10)) {
      for (const { rows, idle } of instances) await rows.invalidate(key).then(() => rows.get('a').then(idle))
    }
    expect(source.loads).toBe(before)
  }

  test('hides its identity gets one warning, and keeps its entries', async (context) => {
    const { started, join, source } = fleetOf(context)
    const server = await started(startRedis())
    await server.nodes[0].admin.acl('SETUSER', 'default', '-info')
    const instances = [join(server), join(server)]
    await expectSteady(instances, source)
    expect(instances.map(({ warnings }) => warnings)).toEqual([['HIDDEN_SERVER'], ['HIDDEN_SERVER']])
  })

  test('shows each connection another identity gets a warning, and its epochs settle', async (context) => {
    const { started, join, source } = fleetOf(context)
    const server = await started(startRedis())
    let connections = 0
    const address = await started(
      startAddress(server.port, () => {
        const id = String(++connections).padStart(40, '0')
        return (reply) => reply.replace(/(?<=run_id:)\w{40}/, id)
      }),
    )
    const instances = range(4).map(() => join(address))
    await expectSteady(instances, source)
    const warned = instances.map(({ warnings }) => warnings.join()).filter(Boolean)
    // The last to have named the server sees no more changes.
    expect(warned.length).toBeGreaterThanOrEqual(3)
    expect(new Set(warned)).toEqual(new Set(['HIDDEN_SERVER']))
  })
})

describe.concurrent.each(['', ':state'])('a fence that is lost with the key "HEAD%s"', (suffix) => {
  /** The writer's link is silent, so that it cannot raise the fence again. */
  async function loseFence(context) {
    const { started, join, source, head } = fleetOf(context)
    const server = await started(startRedis())
    const relay = await started(startRelay(server.port))
    const [writer, other] = [join(relay, STRONG), join(server, STRONG)]
    await other.fill()
    const [fenced, committed] = [deferred(), deferred()]
    const writing = writer.rows.write('a', () => {
      fenced.resolve()
      return committed.promise
    })
    await fenced.promise
    relay.silence()
    await server.nodes[0].admin.del(head + suffix)
    const finish = () => {
      relay.resume()
      committed.resolve()
      return writing
    }
    return { other, source, relay, finish }
  }

  test('still keeps strong reads at the source, and is raised again', async (context) => {
    const { other, source, relay, finish } = await loseFence(context)
    await other.rows.get('a').then(other.idle)
    source.change('a')
    expect(await other.rows.get('a')).toBe(2)
    relay.resume()
    await other.fill('b')
    await sleep(500)
    await other.rows.get('a').then(other.idle)
    source.change('a')
    expect(await other.rows.get('a')).toBe(3)
    await finish()
    expect(await other.fill()).toBe(3)
  })

  test("still keeps another writer's result out of the cache", async (context) => {
    const { other, source, finish } = await loseFence(context)
    await other.rows.writeThrough('a', () => source.change('a'))
    source.change('a')
    const value = await other.rows.get('a')
    await finish()
    expect(value).toBe(3)
  })
})
