// The reader may subscribe, but the writer may not publish. So each test delivers what messages it likes.
import { describe, expect, test } from 'vitest'
import { HOST, startRedis } from '../support/servers.js'
import { commandCounts, DROPS, fleetOf, pastTheLag, range } from './fleet.js'
import { eventually } from './source.js'

/** With it, nothing but a message drops a copy while a test runs. */
const TRUSTING = { maxInvalidationLag: '10m' }

async function setUp(context, readerOptions = {}, { hasPubSub = true } = {}) {
  const { started, join, source, head, channel } = fleetOf(context)
  const server = await started(startRedis())
  const { admin } = server.nodes[0]
  await admin.acl('SETUSER', 'mute', 'on', '>secret', '~*', 'resetchannels', '+@all')
  const muted = { url: `redis://mute:secret@${HOST}:${server.port}` }
  const reader = join(hasPubSub ? server : muted, {}, { near: true, ...readerOptions })
  const writer = join(muted)
  for (const key of ['a', 'b', 'c']) await reader.fill(key)
  if (hasPubSub) await eventually(async () => expect(await admin.pubsub('NUMSUB', channel)).toContain(1))
  /** Changes a key, and gives the message that was not published. */
  async function change(key: string): Promise<string> {
    source.change(key)
    await writer.rows.invalidate(key)
    return (await admin.lindex(`${head}:log`, 0))!
  }
  const deliver = (message: string) => admin.publish(channel, message)
  const copies = (count: number) => eventually(() => expect(reader.rows.stats().entries).toBe(count))
  const read = () => reader.rows.getMany(['a', 'b', 'c'])
  return { reader, writer, source, admin, head, change, deliver, copies, read }
}

describe.concurrent('a near copy', () => {
  test.for(Object.keys(DROPS))('goes within the lag when the message of %s is lost', async (how, context) => {
    const { reader, writer, source } = await setUp(context)
    await DROPS[how](writer, () => source.change('a'))
    await pastTheLag()
    expect(await reader.rows.get('a')).toBe(2)
  })

  test('goes without pub/sub, and the others stay', async (context) => {
    const { reader, change, copies } = await setUp(context, {}, { hasPubSub: false })
    await change('a')
    await pastTheLag()
    expect(await reader.rows.get('a')).toBe(2)
    await reader.idle()
    await eventually(async () => expect((await reader.rows.getEntry('c')).source).toBe('memory'))
    await reader.fill()
    await copies(3)
  })

  test('goes when its message comes, late or not, and a repeat drops nothing', async (context) => {
    const { reader, change, deliver, copies, read, admin } = await setUp(context, TRUSTING)
    const message = await change('a')
    expect(reader.rows.stats().entries).toBe(3)
    await deliver(message)
    await copies(2)
    expect(await reader.fill()).toBe(2)
    await deliver(message)
    await deliver(await change('b'))
    await copies(2)
    expect((await reader.rows.getEntry('a')).source).toBe('memory')
    expect(await read()).toEqual([2, 2, 1])
    expect((await commandCounts(admin)).lrange).toBeUndefined()
  })

  test('goes when a later message overtakes its own', async (context) => {
    const { change, deliver, copies, read } = await setUp(context, TRUSTING)
    const [first, second] = [await change('a'), await change('b')]
    await deliver(second)
    await copies(1)
    await deliver(first)
    expect(await read()).toEqual([2, 2, 1])
  })

  test.for([40, 1200])(
    'goes after a gap of %i messages, whether or not the log has them',
    async (gap, context) => {
      const { writer, change, deliver, read } = await setUp(context, TRUSTING)
      await change('a')
      for (const key of range(gap)) await writer.rows.invalidate(key)
      await deliver(await change('b'))
      await eventually(async () => expect(await read()).toEqual([2, 2, 1]))
    },
  )

  test('goes when its message was too long for the log', async (context) => {
    const { reader, writer, source } = await setUp(context)
    source.change('a')
    await writer.rows.invalidateMany(['a', 'x'.repeat(15_000), 'y'.repeat(15_000)])
    await pastTheLag()
    expect(await reader.rows.get('a')).toBe(2)
  })

  test.for(['', ':state', ':log'])(
    'goes when the key "HEAD%s" is lost with its message',
    async (key, context) => {
      const { admin, head, change, read } = await setUp(context)
      await change('a')
      await admin.del(head + key)
      await change('b')
      await pastTheLag()
      expect(await read()).toEqual([2, 2, 1])
    },
  )

  test("goes at a new epoch's first message", async (context) => {
    const { admin, head, source, change, deliver, read } = await setUp(context, TRUSTING)
    source.change('a')
    await admin.del(head)
    await deliver(await change('b'))
    await eventually(async () => expect(await read()).toEqual([2, 2, 1]))
  })

  test('outlasts messages that are not ours', async (context) => {
    const { head, change, deliver, copies, read } = await setUp(context, TRUSTING)
    for (const junk of ['', '\t\t\t', head, `${head}\twake`, `${head}\tx\ty\tz\t\t:`]) await deliver(junk)
    await deliver(await change('a'))
    await copies(2)
    expect(await read()).toEqual([2, 1, 1])
  })
})
