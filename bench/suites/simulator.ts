import { createWriteStream } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { formatCount } from '../../src/report/terminal.js'
import { generate } from '../../src/simulate/workloads.js'
import type { Replayed } from '../simulator/replay.js'
import { inOwnProcess, median, ROUNDS, type Row } from '../suite.js'

const LONG_ROWS = Number(process.env.BENCH_TRACE_ROWS ?? 10_000_000)
const SHORT_ROWS = LONG_ROWS / 5
const KEYS = 100_000
const TARGET_ROWS_PER_SECOND = 250_000
const TARGET_MEMORY_GROWTH = 1.25
/** Without a cap, the peak shows how lazily garbage is collected rather than what is kept. */
const HEAP_CAP_MB = 192

function* csvText(rows: number): Generator<string> {
  const workload = {
    keys: KEYS,
    keyPrefix: '/api/products/',
    readsPerSecond: 2000,
    changesEveryMs: 3_600_000,
  }
  let text = 'time,op,key\n'
  let row = 0
  for (const { timeMs, op, key } of generate({ ...workload, startMs: 1.7e12, durationMs: Infinity })) {
    text += `${timeMs / 1000},${op},${key}\n`
    if (++row === rows) break
    if (row % 10_000 > 0) continue
    yield text
    text = ''
  }
  yield text
}

function replay(file: string, policies: string, nodeFlags: string[] = []) {
  const args = [file, '--max-staleness', '60s', '--policy', policies]
  return inOwnProcess<Replayed>(new URL('../simulator/replay.ts', import.meta.url), args, nodeFlags)
}

async function speed(file: string, policies: string, target?: number): Promise<Row> {
  const rates = []
  for (let round = 0; round < ROUNDS; round++) rates.push(SHORT_ROWS / (await replay(file, policies)).seconds)
  return {
    work: `Simulate ${policies.replaceAll(',', ', ')}`,
    measured: `${formatCount(SHORT_ROWS)} CSV rows over ${formatCount(KEYS)} keys`,
    result: `${formatCount(median(rates))} rows/s`,
    target: target === undefined ? '' : `${formatCount(target)} rows/s`,
    met: target === undefined ? undefined : median(rates) >= target,
  }
}

async function memory(shortFile: string, longFile: string): Promise<Row> {
  const megabytes = async (file: string) =>
    (await replay(file, 'level', [`--max-old-space-size=${HEAP_CAP_MB}`])).peakBytes / 2 ** 20
  const short = await megabytes(shortFile)
  const long = await megabytes(longFile)
  return {
    work: `Peak memory for 5× the rows, in a heap of ${HEAP_CAP_MB} MB`,
    measured: `${formatCount(SHORT_ROWS)} rows ${short.toFixed(0)} MB, ${formatCount(LONG_ROWS)} rows ${long.toFixed(0)} MB`,
    result: `${(long / short).toFixed(2)}×`,
    target: `at most ${TARGET_MEMORY_GROWTH}×`,
    met: long / short <= TARGET_MEMORY_GROWTH,
  }
}

export default async function* simulator(): AsyncIterable<Row> {
  const folder = await mkdtemp(join(tmpdir(), 'stalebound-bench-'))
  const writeTrace = async (rows: number) => {
    const file = join(folder, `${rows}.csv`)
    await pipeline(csvText(rows), createWriteStream(file))
    return file
  }
  try {
    const shortFile = await writeTrace(SHORT_ROWS)
    yield await speed(shortFile, 'level', TARGET_ROWS_PER_SECOND)
    yield await speed(shortFile, 'learned', TARGET_ROWS_PER_SECOND)
    yield await speed(shortFile, 'fixed,jitter,level,heat,learned')
    yield await memory(shortFile, await writeTrace(LONG_ROWS))
  } finally {
    await rm(folder, { recursive: true })
  }
}
