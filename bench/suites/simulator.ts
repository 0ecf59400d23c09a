import { createWriteStream } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { formatCount } from '../../src/report/terminal.js'
import type { TraceEvent } from '../../src/simulate/trace.js'
import { generate } from '../../src/simulate/workloads.js'
import type { Replayed } from '../simulator/replay.js'
import { inOwnProcess, median, ROUNDS, type Row, repeated, shared } from '../suite.js'

const LONG_ROWS = 10_000_000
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
  /** Writes it, at the first call. */
  file(): Promise<string>
  format: Format
  rows: number
}

function replay(file: string, policies: string, nodeFlags: string[] = []) {
  const args = [file, '--max-staleness', '60s', '--policy', policies]
  return inOwnProcess<Replayed>(new URL('../simulator/replay.ts', import.meta.url), args, nodeFlags)
}

const speed = ({ file, format, rows }: Trace, policies: string, target?: number): Row => ({
  work: `Simulate ${policies.replaceAll(',', ', ')} on ${formatCount(rows)} ${format}`,
  unit: 'rate',
  target,
  async measure() {
    const seconds = median(await repeated(ROUNDS, async () => (await replay(await file(), policies)).seconds))
    return {
      result: rows / seconds,
      measured: `${seconds.toFixed(1)} s, over up to ${formatCount(KEYS)} keys`,
    }
  },
})

const memory = (shortTrace: Trace, longTrace: Trace): Row => ({
  work: `Peak memory for 5× the ${shortTrace.format}, in a heap of ${HEAP_CAP_MB} MB`,
  unit: 'cost',
  target: TARGET_MEMORY_GROWTH,
  async measure() {
    const megabytes = async ({ file }: Trace) =>
      (await replay(await file(), 'level', [`--max-old-space-size=${HEAP_CAP_MB}`])).peakBytes / 2 ** 20
    const [short, long] = [await megabytes(shortTrace), await megabytes(longTrace)]
    const measured = `${formatCount(shortTrace.rows)} rows ${short.toFixed(0)} MB, ${formatCount(longTrace.rows)} rows ${long.toFixed(0)} MB`
    return { result: long / short, measured }
  },
})

export default async function* simulator(): AsyncIterable<Row> {
  const folder = await mkdtemp(join(tmpdir(), 'stalebound-bench-'))
  const traceOf = (format: Format, rows: number): Trace => {
    const file = join(folder, `${rows} ${format}`)
    const write = () => pipeline(traceText(format, rows), createWriteStream(file)).then(() => file)
    return { file: shared(write), format, rows }
  }
  try {
    yield speed(traceOf('CSV rows', SHORT_ROWS / 20), 'level')
    const csv = traceOf('CSV rows', SHORT_ROWS)
    yield speed(csv, 'level', TARGET_ROWS_PER_SECOND)
    yield speed(csv, 'learned', TARGET_ROWS_PER_SECOND)
    yield speed(csv, 'fixed,jitter,level,heat,learned')
    yield memory(csv, traceOf('CSV rows', LONG_ROWS))

    // Half as many, since they take ten times the room on disk.
    const pino = traceOf('lines of pino-http', SHORT_ROWS / 2)
    yield speed(pino, 'level', TARGET_JSON_LINES_PER_SECOND)
    yield speed(traceOf("lines of nginx's JSON", pino.rows), 'level', TARGET_JSON_LINES_PER_SECOND)
    yield memory(pino, traceOf(pino.format, LONG_ROWS / 2))
  } finally {
    await rm(folder, { recursive: true })
  }
}
