import { createWriteStream } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { formatCount } from '../../src/report/terminal.js'
import type { TraceEvent } from '../../src/simulate/trace.js'
import { generate } from '../../src/simulate/workloads.js'
import type { Replayed } from '../simulator/replay.js'
import { inOwnProcess, median, ROUNDS, type Row } from '../suite.js'

const LONG_ROWS = Number(process.env.BENCH_TRACE_ROWS ?? 10_000_000)
const SHORT_ROWS = LONG_ROWS / 5
const KEYS = 100_000
const TARGET_ROWS_PER_SECOND = 250_000
const TARGET_JSON_LINES_PER_SECOND = 150_000
const TARGET_MEMORY_GROWTH = 1.25
/** Without a cap, the peak shows how lazily garbage is collected rather than what is kept. */
const HEAP_CAP_MB = 192

function* traceText(format: Format, rows: number): Generator<string> {
  const workload = {
    keys: KEYS,
    keyPrefix: '/api/products/',
    readsPerSecond: 2000,
    changesEveryMs: 3_600_000,
  }
  const { header, lineOf } = FORMATS[format]
  let text = header
  let row = 0
  for (const event of generate({ ...workload, startMs: 1.7e12, durationMs: Infinity })) {
    text += `${lineOf(event)}\n`
    if (++row === rows) break
    if (row % 10_000 > 0) continue
    yield text
    text = ''
  }
  yield text
}

/** As pino-http writes them, for a client with few headers. */
function pinoLine({ timeMs, op, key }: TraceEvent): string {
  const headers = { host: 'shop.example', 'user-agent': 'curl/8.5.0', accept: '*/*' }
  const req = { id: 1, method: op === 'read' ? 'GET' : 'PUT', url: key, headers, remoteAddress: '192.0.2.7' }
  const rest = { res: { statusCode: 200 }, responseTime: 3, msg: 'request completed' }
  return JSON.stringify({ level: 30, time: timeMs, pid: 7, hostname: 'web-1', req, ...rest })
}

function nginxLine({ timeMs, op, key }: TraceEvent): string {
  return JSON.stringify({
    time_iso8601: `${new Date(timeMs).toISOString().slice(0, 19)}+00:00`,
    remote_addr: '192.0.2.7',
    request: `${op === 'read' ? 'GET' : 'PUT'} ${key} HTTP/1.1`,
    status: '200',
    body_bytes_sent: '512',
    request_time: '0.003',
    http_user_agent: 'curl/8.5.0',
  })
}

const FORMATS = {
  'CSV rows': {
    header: 'time,op,key\n',
    lineOf: ({ timeMs, op, key }: TraceEvent) => `${timeMs / 1000},${op},${key}`,
  },
  'lines of pino-http': { header: '', lineOf: pinoLine },
  "lines of nginx's JSON": { header: '', lineOf: nginxLine },
}
type Format = keyof typeof FORMATS

interface Trace {
  file: string
  format: Format
  rows: number
}

function replay(file: string, policies: string, nodeFlags: string[] = []) {
  const args = [file, '--max-staleness', '60s', '--policy', policies]
  return inOwnProcess<Replayed>(new URL('../simulator/replay.ts', import.meta.url), args, nodeFlags)
}

async function speed({ file, format, rows }: Trace, policies: string, target?: number): Promise<Row> {
  const rates = []
  for (let round = 0; round < ROUNDS; round++) rates.push(rows / (await replay(file, policies)).seconds)
  return {
    work: `Simulate ${policies.replaceAll(',', ', ')}`,
    measured: `${formatCount(rows)} ${format} over ${formatCount(KEYS)} keys`,
    result: `${formatCount(median(rates))} rows/s`,
    target: target === undefined ? '' : `${formatCount(target)} rows/s`,
    met: target === undefined ? undefined : median(rates) >= target,
  }
}

async function memory(shortTrace: Trace, longTrace: Trace): Promise<Row> {
  const megabytes = async ({ file }: Trace) =>
    (await replay(file, 'level', [`--max-old-space-size=${HEAP_CAP_MB}`])).peakBytes / 2 ** 20
  const short = await megabytes(shortTrace)
  const long = await megabytes(longTrace)
  return {
    work: `Peak memory for 5× the ${shortTrace.format}, in a heap of ${HEAP_CAP_MB} MB`,
    measured: `${formatCount(shortTrace.rows)} rows ${short.toFixed(0)} MB, ${formatCount(longTrace.rows)} rows ${long.toFixed(0)} MB`,
    result: `${(long / short).toFixed(2)}×`,
    target: `at most ${TARGET_MEMORY_GROWTH}×`,
    met: long / short <= TARGET_MEMORY_GROWTH,
  }
}

export default async function* simulator(): AsyncIterable<Row> {
  const folder = await mkdtemp(join(tmpdir(), 'stalebound-bench-'))
  const writeTrace = async (format: Format, rows: number): Promise<Trace> => {
    const file = join(folder, `${rows} ${format}`)
    await pipeline(traceText(format, rows), createWriteStream(file))
    return { file, format, rows }
  }
  try {
    const csv = await writeTrace('CSV rows', SHORT_ROWS)
    yield await speed(csv, 'level', TARGET_ROWS_PER_SECOND)
    yield await speed(csv, 'learned', TARGET_ROWS_PER_SECOND)
    yield await speed(csv, 'fixed,jitter,level,heat,learned')
    yield await memory(csv, await writeTrace('CSV rows', LONG_ROWS))

    // Half as many, since they take ten times the room on disk.
    const pino = await writeTrace('lines of pino-http', SHORT_ROWS / 2)
    yield await speed(pino, 'level', TARGET_JSON_LINES_PER_SECOND)
    yield await speed(
      await writeTrace("lines of nginx's JSON", pino.rows),
      'level',
      TARGET_JSON_LINES_PER_SECOND,
    )
    yield await memory(pino, await writeTrace(pino.format, LONG_ROWS / 2))
  } finally {
    await rm(folder, { recursive: true })
  }
}
