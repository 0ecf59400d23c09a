import { createCache } from '../../src/index.js'
import { ManualClock } from '../../src/testing.js'
import { compare, IN_PROCESS, type Match } from '../cache/compare.js'
import { inOwnProcess, median, ROUNDS, type Row, RUNS_ALL } from '../suite.js'

const FOOTPRINT = new URL('../cache/footprint.ts', import.meta.url)
const peers = IN_PROCESS
const againstFixed = {
  work: 'hit',
  peers: ['fixed TTL'],
  variants: { 'fixed TTL': { ttl: '1h' } },
  target: 0.8,
} satisfies Partial<Match>

const MATCHES: Match[] = [
  { title: 'Hit, 100,000 string keys', work: 'hit', peers, target: 1.1 },
  { title: 'The same, building each key', work: 'hit by a new string', peers, target: 1.1 },
  { title: 'Hit, 1M string keys', work: 'hit', keyCount: 1_000_000, peers, target: 1.1 },
  { title: 'Hit by numeric id', work: 'hit', keyShape: 'numeric', peers, target: 1.1 },
  { title: 'Hit, 1,000 keys', work: 'hit', keyCount: 1000, peers, target: 1.1 },
  { title: 'Miss with eviction', work: 'miss', peers, target: 0.85 },
  { title: 'Hit under `heat`', ttl: { strategy: 'heat', base: '1m', perHit: '1s' }, ...againstFixed },
  { title: 'Hit under `learned`', ttl: { strategy: 'learned' }, ...againstFixed },
]

/** 10,000 keys are filled in one second. Each is then read again the moment it expires, for an hour. */
async function cohort(jitter: 'level' | 'off' | '±10%') {
  const clock = new ManualClock(0)
  const rows = createCache({ clock }).resource('row', {
    // We only ever shorten, so ±10% of 60 s is 66 s less up to 12.
    maxStaleness: jitter === '±10%' ? '66s' : '60s',
    jitter: jitter === '±10%' ? '18.1818%' : jitter,
    load: () => 1,
  })
  const due: number[][] = []
  const readAt = (time: number, key: number) => {
    due[time] ??= []
    due[time].push(key)
  }
  for (let key = 0; key < 10_000; key++) readAt(Math.floor(key / 10), key)
  const loadsBySecond = new Array<number>(3600).fill(0)
  let longestTtlMs = 0
  for (let time = 0; time < 3_600_000; time++) {
    for (const key of due[time] ?? []) {
      clock.moveTo(time)
      if ((await rows.getEntry(key)).source === 'load') (loadsBySecond[Math.floor(time / 1000)] as number)++
      const ttlMs = rows.explain(key).entry?.ttlMs ?? 1
      longestTtlMs = Math.max(longestTtlMs, ttlMs)
      readAt(time + ttlMs, key)
    }
  }
  return { peak: Math.max(...loadsBySecond.slice(1)), loads: rows.stats().loads, longestTtlMs }
}

export default async function* (): AsyncIterable<Row> {
  for (const match of MATCHES) yield await compare(match)
  if (!RUNS_ALL) return

  const bytes: number[] = []
  const names = ['stalebound', ...peers]
  for (const contender of names) bytes.push(await inOwnProcess(FOOTPRINT, { contender }, ['--expose-gc']))
  const [ours = 0] = bytes
  yield {
    work: 'Memory per entry at 1M, beyond key and value',
    measured: names.map((name, i) => `${name} ${bytes[i]?.toFixed(0)} B`).join(', '),
    result: `${ours.toFixed(0)} B`,
    target: '160 B',
    met: ours <= 160,
  }

  const stalls: number[] = []
  // Incremental marking is garbage collection too, but is not reported as such and so cannot be subtracted.
  for (let round = 0; round < ROUNDS; round++)
    stalls.push(await inOwnProcess(FOOTPRINT, {}, ['--no-incremental-marking']))
  yield {
    work: 'Longest stall while 1M entries are added, then expire together',
    measured: 'garbage collection aside',
    result: `${median(stalls).toFixed(1)} ms`,
    target: '10 ms',
    met: median(stalls) <= 10,
  }

  const [level, off, jitter] = [await cohort('level'), await cohort('off'), await cohort('±10%')]
  const [gain, extra] = [jitter.peak / level.peak, level.loads / off.loads - 1]
  yield {
    work: 'Peak loads/s after 10,000 hot keys fill in one second, 60 s budget',
    measured: `level ${level.peak}, ±10% jitter ${jitter.peak}, none ${off.peak}`,
    result: `${gain.toFixed(1)}× lower, ${(extra * 100).toFixed(1)}% more loads, longest TTL ${level.longestTtlMs} ms`,
    target: '3×, 2%, 60 s',
    met: gain >= 3 && extra < 0.02 && level.longestTtlMs <= 60_000,
  }
}
