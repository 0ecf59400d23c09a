import { once } from 'node:events'
import { Writable } from 'node:stream'
import { createCache, memoryStore, recordTrace } from 'stalebound'
import { expect, onTestFinished, test, vi } from 'vitest'
import { MAX_BACKLOG_BYTES } from '../../src/simulate/record-trace.js'
import { simulate } from '../../src/simulate/simulate.js'
import { generate } from '../../src/simulate/workloads.js'
import { ManualClock } from '../../src/time/manual-clock.js'
import { hasRelease, importRelease } from '../support/release.js'
import { read } from './read.js'

/** A cache over a source of versions, recorded onto a disk that can be stalled. */
function recorded(options = {}, name = 'product', shared = {}) {
  const clock = new ManualClock(1_000_000)
  const cache = createCache({ clock, ...shared })
  const versions = {}
  const load = (key) => ({ version: versions[key] ?? 0, secret: 'hunter2' })
  const resource = cache.resource(name, { maxStaleness: '10s', jitter: 'off', load })
  const disk = { text: '', isStalled: false, resume() {} }
  const stream = new Writable({
    writev(chunks, done) {
      disk.text += Buffer.concat(chunks.map(({ chunk }) => chunk))
      if (disk.isStalled) disk.resume = done
      else done()
    },
  })
  const recording = recordTrace(cache, stream, { clock, ...options })
  return { clock, cache, versions, resource, disk, stream, recording }
}

test('records reads, invalidations and the changes that reloads reveal, but no key or value', async () => {
  const { clock, versions, resource, disk, recording } = recorded()
  const readAfter = (duration) => clock.advance(duration).then(() => resource.get('ann@example.com'))
  await readAfter('0s')
  await readAfter('1s')
  versions['ann@example.com'] = 1
  await readAfter('11s')
  await readAfter('10s')
  await resource.write('ann@example.com', () => versions['ann@example.com']++)
  await readAfter('1s')
  recording.stop()
  await readAfter('1s')

  const { events } = await read(disk.text)
  expect(events.map(({ timeMs, op }) => `${timeMs / 1000 - 1000} ${op}`).join(', ')).toBe(
    '0 read, 1 read, 6 write, 12 read, 22 read, 22 invalidate, 23 read',
  )
  expect([...new Set(events.map(({ key }) => key))]).toEqual([expect.stringMatching(/^product:[\w-]{16}$/)])
  expect(disk.text).toMatch(/^time,op,key,stalebound_v2\n([^,]*,[^,]*,[^,]*,\n)+$/)
  expect(disk.text).not.toMatch(/example|hunter2/)
  expect(recording).toMatchObject({ rows: 7, dropped: 0 })
})

test('replaying a recording gives the loads of the application, and nearly its stale reads', async () => {
  const { clock, versions, resource, disk } = recorded()
  let staleReads = 0
  const workload = { keys: 50, readsPerSecond: 30, changesEveryMs: 100_000, startMs: 1e6, durationMs: 1e6 }
  for (const { timeMs, op, key } of generate(workload)) {
    clock.moveTo(timeMs)
    if (op === 'write') versions[key] = (versions[key] ?? 0) + 1
    else if ((await resource.get(key)).version !== (versions[key] ?? 0)) staleReads++
  }
  const policies = [{ name: 'fixed', options: { jitter: 'off' } }]
  const [replayed] = (await simulate((await read(disk.text)).events, { budgetMs: 10_000, policies })).policies
  expect(replayed.loads).toBe(resource.stats().loads)
  expect(Math.abs(replayed.staleReads / staleReads - 1)).toBeLessThan(0.25)
})

test.each(['write', 'set', 'tag', 'clear', 'inner value'])(
  'changes that the cache was told of through %s make no read stale in the replay',
  async (way) => {
    const { clock, cache, versions, disk } = recorded()
    const options = { maxStaleness: '10s', jitter: 'off', commitWindow: '0s', refreshAhead: false }
    const load = (key) => versions[key] ?? 0
    const inner = cache.resource('inner', { ...options, load })
    const items = cache.resource('item', {
      ...options,
      tags: (key) => [`of ${key}`],
      load: way === 'inner value' ? (key) => inner.get(key) : load,
    })
    const tell = {
      write: (key) => items.write(key, () => {}),
      set: (key) => items.set(key, versions[key]),
      tag: (key) => cache.invalidateTag(`of ${key}`),
      clear: () => items.clear(),
      'inner value': (key) => inner.invalidate(key),
    }[way]
    const workload = { keys: 5, readsPerSecond: 30, changesEveryMs: 20_000, startMs: 1e6, durationMs: 1e5 }
    for (const { timeMs, op, key } of generate(workload)) {
      clock.moveTo(timeMs)
      if (op === 'read') expect(await items.get(key)).toBe(versions[key] ?? 0)
      else {
        versions[key] = (versions[key] ?? 0) + 1
        await tell(key)
      }
    }
    const { events } = await read(disk.text, { prefix: 'item:' })
    const policies = [{ name: 'fixed', options: { jitter: 'off' } }]
    const {
      writes,
      policies: [replayed],
    } = await simulate(events, { budgetMs: 10_000, policies })
    expect(writes).toBeGreaterThan(10)
    expect(replayed.staleReads).toBe(0)
    if (way !== 'set') expect(replayed.loads).toBe(items.stats().loads)
  },
)

test("another cache's invalidation shows in a changed value that went before its time", async () => {
  const shared = { store: memoryStore(), namespace: 'shop' }
  const { clock, versions, resource, disk } = recorded({}, 'product', shared)
  await resource.get('a')
  await clock.advance('4s')
  await resource.get('a')
  await clock.advance('1s')
  versions.a = 1
  await createCache({ clock, ...shared })
    .resource('product', { maxStaleness: '10s' })
    .invalidate('a')
  await resource.get('a')
  const { events } = await read(disk.text)
  expect(events.map(({ op }) => op)).toEqual(['read', 'read', 'invalidate', 'read'])
})

test.runIf(hasRelease)('a recording by 0.1.0 opens, alone and joined to one of ours', async () => {
  const release = await importRelease()
  const clock = new ManualClock(45_000_000)
  const cache = release.createCache({ clock })
  const products = cache.resource('product', { maxStaleness: '10s', load: (id) => id })
  let text = ''
  const stream = new Writable({
    write(chunk, _, done) {
      text += chunk
      done()
    },
  })
  release.recordTrace(cache, stream, { clock })
  await products.get(1)
  await products.invalidate(1)
  const ours = recorded()
  await ours.resource.invalidate(1)

  const steps = ({ events }) => events.map(({ timeMs, op }) => `${timeMs / 1000} ${op}`)
  expect(steps(await read(text))).toEqual(['45000 read', '45000 write'])
  const joined = await read(ours.disk.text + text)
  expect(steps(joined)).toEqual(['1000 invalidate', '45000 read', '45000 write'])
  expect(joined.summary.recordedVersion).toBe(1)
})

test('a change is never dated so far back that the recording cannot be read', async () => {
  const { clock, versions, resource, disk } = recorded()
  await resource.get('rare')
  clock.moveTo(1_020_000)
  for (let i = 0; i < 260_000; i++) await resource.get('hot')
  versions.rare = 1
  await resource.get('rare')
  const { events } = await read(disk.text.match(/.{1,65536}/gs))
  expect(events.filter(({ op }) => op === 'write')).toMatchObject([{ timeMs: 1_020_000 }])
})

test('hashes agree between recordings only under one salt', async () => {
  const hashed = async (options) => {
    const { resource, disk } = recorded(options)
    await resource.get(1)
    return disk.text
  }
  const salt = 'a secret of enough length'
  expect(await hashed({ salt })).toBe(await hashed({ salt }))
  expect(await hashed({})).not.toBe(await hashed({}))
})

test('a fingerprint picks what counts as a change', async () => {
  const { clock, versions, resource, recording } = recorded({ fingerprint: ({ secret }) => secret })
  await resource.get('a')
  versions.a = 1
  await clock.advance('10s')
  await resource.get('a')
  expect(recording.rows).toBe(2)
})

test('a sample keeps whole keys, and the file says so', async () => {
  const { resource, disk } = recorded({ sample: '10%' }, '=HYPERLINK("x"),\n')
  for (let i = 0; i < 4000; i++) await resource.get(i % 2000)
  const { events, summary } = await read(disk.text)
  expect(new Set(events.map(({ key }) => key)).size).toBe(events.length / 2)
  expect(Math.abs(events.length - 400)).toBeLessThan(80)
  expect(summary.recordedSample).toBe(0.1)
  expect(events[0].key).toMatch(/^_HYPERLINK__x____:/)
})

test('a stalled disk costs rows, not time or memory, and the loss is in the file', async () => {
  const { resource, disk, stream, recording } = recorded({}, 'x'.repeat(200))
  disk.isStalled = true
  for (let i = 0; i < 30_000; i++) await resource.get(1)
  expect(stream.writableLength).toBeLessThan(MAX_BACKLOG_BYTES + 300)
  expect(recording.dropped).toBeGreaterThan(10_000)

  disk.isStalled = false
  disk.resume()
  await resource.get(1)
  await once(stream.end(), 'finish')
  const { events, summary } = await read(disk.text)
  expect([events.length, summary.droppedByRecorder]).toEqual([recording.rows, recording.dropped])
  expect(recording.rows + recording.dropped).toBe(30_001)
})

test('a stream that fails gives a warning, and reads go on', async () => {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {})
  onTestFinished(() => warn.mockRestore())
  const { resource, stream, recording } = recorded()
  await once(stream.destroy(new Error('disk full')), 'error')
  expect(await resource.get(1)).toMatchObject({ version: 0 })
  expect(recording.dropped).toBe(1)
  expect(warn.mock.calls).toEqual([['recordTrace: the stream failed: disk full']])
})

test.each([
  [{ sampel: '1%' }, 'Did you mean "sample"?'],
  [{ sample: 10 }, 'sample must be a share'],
  [{ salt: 'short' }, '16 characters or more'],
])('refuses %j', (options, message) => {
  expect(() => recorded(options)).toThrow(message)
})

test('refuses a path in place of a stream', () => {
  expect(() => recordTrace(createCache(), 'trace.csv')).toThrow('createWriteStream')
})
