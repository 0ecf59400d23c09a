import { describe, test, vi } from 'vitest'
import { slotOf } from '../../src/redis/slot-map.js'
import { combinations, connect } from '../support/clients.js'
import { startCluster, startSentinel, until } from '../support/servers.js'
import { failureOf, listen, PATIENT, QUICK, record, untilSkipped, untilWritable, write } from './support.js'

vi.setConfig({ testTimeout: 90_000 })

const count = { source: "return redis.call('INCR', KEYS[1])" }

/** Connects every client at once, so that one fault tests them all. */
async function connectAll({ onTestFinished }, server, options) {
  const names = combinations.filter(({ kind }) => kind === server.kind).map(({ client }) => client)
  const all = await Promise.all(
    names.map(async (name) => {
      const { store, close } = await connect(server, name, options)
      return { name, close, link: store.link, ...record(store) }
    }),
  )
  onTestFinished(() => Promise.all(all.map(({ close }) => close())).then(server.stop))
  return (check) =>
    Promise.all(
      all.map(async (one) => {
        try {
          return await check(one)
        } catch (cause) {
          throw new Error(`Failed with ${one.name}.`, { cause })
        }
      }),
    )
}

describe.concurrent('Cluster', () => {
  const [here, elsewhere] = ['{b}', '{a}']

  test.for(['pause', 'kill'])(
    'after a %s, only that shard is skipped, until its replica takes over',
    async (fault, context) => {
      const cluster = await startCluster({ replicas: 1 })
      const onEach = await connectAll(context, cluster, QUICK)
      await onEach(({ link }) => Promise.all([untilWritable(link, here), untilWritable(link, elsewhere)]))
      const news = new Map(await onEach(({ link, name }) => [name, listen(link, `${elsewhere}${name}`)]))
      const victim = await cluster.ownerOf(slotOf(here))
      await victim[fault]()
      const shard = `127.0.0.1:${victim.port}`
      await onEach(async ({ link, ofType }) => {
        await untilSkipped(link, here)
        context.expect(ofType('store-down')).toContainEqual({ type: 'store-down', shard })
        await untilWritable(link, elsewhere)
      })
      await cluster.failover(slotOf(here))
      await onEach(async ({ link, name, ofType }) => {
        await until('a script runs on the new primary', () => link.run(count, [`${here}${name}`], []))
        await until('the shard is reported up', () =>
          ofType('store-up').some((event) => event.shard === shard),
        )
        await (news.get(name) as any).untilLive()
      })
    },
  )

  test('calls follow a slot while it moves, and wait out TRYAGAIN within the deadline', async (context) => {
    const { expect } = context
    const cluster = await startCluster()
    const onEach = await connectAll(context, cluster, PATIENT)
    const hasty = await connect(cluster, 'url', QUICK)
    context.onTestFinished(hasty.close)
    const keys = [`${here}1`, `${here}2`]
    await onEach(({ link }) => Promise.all(keys.map((key) => write(link, key))))
    const readBoth = ({ link }) => link.run({ source: "return redis.call('MGET', unpack(KEYS))" }, keys, [])
    let waiting
    await cluster.migrateSlot(slotOf(here), async () => {
      await onEach(async ({ link, name }) => {
        for (const key of keys) expect(await link.command(key, 'get', [key])).toBe('v')
        expect(await link.run(count, [`${here}${name}`], [])).toBe(1)
      })
      await until('it gives up', async () =>
        /TRYAGAIN/.test((await failureOf(readBoth(hasty.store))).message),
      )
      waiting = onEach(readBoth)
      await new Promise((resolve) => setTimeout(resolve, 50))
    })
    for (const reply of await waiting) expect(reply).toEqual(['v', 'v'])
    await onEach(async ({ link, name, events }) => {
      expect(await link.run(count, [`${here}${name}`], [])).toBe(2)
      expect(events).toEqual([])
    })
  })
})

test.concurrent("one slot's calls run in order while it moves, and its scripts see no half of it", async (context) => {
  const cluster = await startCluster()
  const { store, close } = await connect(cluster, 'url', PATIENT)
  context.onTestFinished(() => close().then(cluster.stop))
  const append = { source: "redis.call('INCR', KEYS[2]) return redis.call('RPUSH', KEYS[1], ARGV[1])" }
  const calls: Promise<unknown>[] = []
  const send = () => calls.push(store.link.run(append, ['{m}list', '{m}count'], [String(calls.length)]))
  const untilMore = (goal = calls.length + 100) => until('more calls were made', () => calls.length > goal)
  const sender = setInterval(() => [send(), send(), send()], 1)
  send()
  await calls[0]
  for (const _ of [1, 2, 3]) await cluster.migrateSlot(slotOf('{m}'), untilMore).then(() => untilMore())
  clearInterval(sender)
  context.expect(await Promise.all(calls)).toEqual(calls.map((_, i) => i + 1))
})

describe.concurrent('Sentinel', () => {
  const portOf = async (link) =>
    Number(/tcp_port:(\d+)/.exec(await link.command('k', 'info', ['server']))![1])

  test('a primary that restarts is not used until a replica follows it, since it may have been replaced', async (context) => {
    const sentinel = await startSentinel()
    const onEach = await connectAll(context, sentinel, PATIENT)
    const [old, heir] = sentinel.nodes
    await onEach(({ link }) => portOf(link))
    // A failover that this Sentinel has not heard of, and cannot undo.
    await heir.admin.replicaof('NO', 'ONE')
    await heir.admin.acl('SETUSER', 'default', '-slaveof')
    await old.kill()
    await old.restart()
    await onEach(({ link }) =>
      until('it is refused', () =>
        portOf(link).then(
          () => false,
          ({ message }) => message.includes('RESTARTED'),
        ),
      ),
    )
    await heir.admin.replicaof('127.0.0.1', old.port)
    await onEach(async ({ link }) =>
      context.expect(await until('it answers', () => portOf(link))).toBe(old.port),
    )
  })

  test('writes leave an old primary that still takes them', async (context) => {
    const sentinel = await startSentinel()
    const onEach = await connectAll(context, sentinel, PATIENT)
    const [old, heir] = sentinel.nodes
    await onEach(async ({ link }) => context.expect(await portOf(link)).toBe(old.port))
    // The Sentinel can then neither demote the old primary nor close its connections.
    await old.admin.acl('SETUSER', 'default', '-slaveof', '-replicaof', '-client|kill')
    await sentinel.sentinels[0].admin.call('sentinel', 'failover', sentinel.name)
    await onEach(({ link }) => until('it has moved', async () => (await portOf(link)) === heir.port))
    context.expect(await old.isPrimary()).toBe(true)
  })

  test.for(['running', 'dead'])(
    'calls and subscriptions move on from a %s primary',
    async (state, context) => {
      const sentinel = await startSentinel()
      const onEach = await connectAll(context, sentinel, QUICK)
      const news = new Map<string, any>(await onEach(({ link, name }) => [name, listen(link, name)]))
      await onEach(({ name }) => news.get(name).untilLive())
      if (state === 'dead') {
        await sentinel.nodes[0].kill()
        await onEach(({ link }) => untilSkipped(link))
      }
      await sentinel.failover()
      const { admin } = await sentinel.primaryNode()
      await onEach(async ({ link, name }) => {
        await until('a script runs', () => link.run(count, [name], []))
        context.expect(await admin.exists(name)).toBe(1)
        await news.get(name).untilLive()
      })
    },
  )
})
