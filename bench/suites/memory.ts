import { createCache } from '../../src/index.js'
import { seededRandom } from '../../src/simulate/random.js'
import { ManualClock } from '../../src/testing.js'
import { compare, IN_PROCESS, type Match } from '../cache/compare.js'
import { inOwnProcess, type Measurement, median, ROUNDS, type Row, repeated, shared } from '../suite.js'

const FOOTPRINT = new URL('../cache/footprint.ts', import.meta.url)
const peers = IN_PROCESS
const againstFixed = {
  work: 'hit',
  peers: ['fixed TTL'],
  variants: { 'fixed TTL': { ttl: '1h' } },
  target: 0.8,
} satisfies Partial<Match>

const MATCHES: Match[] = [
  { title: 'Hit, building each key', work: 'hit by a new string', peers, target: 1.1 },
  { title: 'Hit, 1M string keys', work: 'hit', keyCount: 1_000_000, peers, target: 1.1 },
  { title: 'Hit by numeric id', work: 'hit', keyShape: 'numeric', peers, target: 1.1 },
  { title: 'Hit, 1,000 keys', work: 'hit', keyCount: 1000, peers, target: 1.1 },
  { title: 'Hit under `heat`', ttl: { strategy: 'heat', base: '1m', perHit: '1s' }, ...againstFixed },
  { title: 'Hit under `learned`', ttl: { strategy: 'learned' }, ...againstFixed },
]

/** 10,000 keys are filled in one second. Each is then read again the moment it expires, for an hour. */
async function cohort(jitter: 'level' | 'off' | '±10%') {
  const clock = new ManualClock(0)
  const rows = createCache({ clock, random: seededRandom(1) }).resource('row', {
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

async function footprint(): Promise<Measurement> {
  const bytesOf = (contender: string) => inOwnProcess<number>(FOOTPRINT, { contender }, ['--expose-gc'])
  const ours = await bytesOf('stalebound')
  let least = { name: '', bytes: Infinity }
  for (const name of peers) {
    const bytes = await bytesOf(name)
    if (bytes < least.bytes) least = { name, bytes }
  }
  return {
    result: ours,
    measured: `stalebound ${ours.toFixed(0)} B, ${least.name} ${least.bytes.toFixed(0)} B`,
  }
}

async function longestStall(): Promise<Measurement> {
  // Incremental marking is garbage collection too, but is not reported as such and so cannot be subtracted.
  const stalls = await repeated(ROUNDS, () =>
    inOwnProcess<number>(FOOTPRINT, {}, ['--no-incremental-marking']),
  )
  return { result: median(stalls), measured: 'garbage collection aside' }
}

function* levelling(): Iterable<Row> {
  const [levelled, plain] = [shared(() => cohort('level')), shared(() => cohort('off'))]
  yield {
    work: 'Lower peak of loads than with jitter, after 10,000 keys fill at once',
    unit: 'exact ratio',
    target: 3,
    async measure() {
      const [level, jitter, off] = [await levelled(), await cohort('±10%'), await plain()]
      if (level.longestTtlMs > 60_000) throw new Error('A levelled TTL passed the budget.')
      const measured = `level ${level.peak}/s, ±10% jitter ${jitter.peak}/s, none ${off.peak}/s`
      return { result: jitter.peak / level.peak, measured }
    },
  }
  yield {
    work: 'The extra loads that levelling costs there',
    unit: 'percent',
    target: 2,
    async measure() {
      const [level, off] = [await levelled(), await plain()]
      return {
        result: 100 * (level.loads / off.loads - 1),
        measured: `level ${level.loads}, none ${off.loads}`,
      }
    },
  }
}

export default async function* (): AsyncIterable<Row> {
  for (const match of MATCHES) yield compare(match)
  yield {
    work: 'Memory per entry at 1M, beyond key and value',
    unit: 'bytes',
    target: 160,
    measure: footprint,
  }
  yield {
    work: 'Longest stall while 1M entries are added, then expire together',
    unit: 'milliseconds',
    target: 10,
    measure: longestStall,
  }
  yield* levelling()
}
