import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import type { TestServer } from '../test/support/servers.js'
import { apartFrom, bundled } from './launch.js'
import { perSecond, type UNITS } from './units.js'

/** One line of the report. The run decides whether to measure it. */
export interface Row {
  /** Names the row in the record too, so it is the same in every run and unique in its suite. */
  work: string
  unit: keyof typeof UNITS
  target?: number | undefined
  measure(): Promise<Measurement>
}

export interface Measurement {
  /** What is recorded and held against the target, in the row's unit. */
  result: number
  /** The figures behind it: ours and the fastest peer's, where there is one. */
  measured: string
}

/**
 * Each file in `suites/` exports one as its default, and `npm run bench -- NAME` runs it. A row is measured before
 * the next is asked for. Slow preparation belongs in `measure`, so that a row that is left out costs nothing.
 */
export type Suite = () => AsyncIterable<Row>

/** For work that several rows share: the first of them to be measured does it. */
export function shared<Result>(work: () => Promise<Result>): () => Promise<Result> {
  let result: Promise<Result> | undefined
  return () => (result ??= work())
}

async function runWorker<Result>(start: string[], file: URL, input: unknown): Promise<Result> {
  const [program = '', ...args] = [...start, await bundled(file), JSON.stringify(input)]
  const { stdout } = await promisify(execFile)(program, args)
  return JSON.parse(stdout.trimEnd().split('\n').at(-1) as string)
}

/** Runs a file in its own process, against the built package, and returns the JSON of its last line. */
export function inOwnProcess<Result>(file: URL, input: unknown, nodeFlags: string[] = []): Promise<Result> {
  return runWorker([process.execPath, ...nodeFlags], file, input)
}

/** The same for a lone client of a server, if one is given. The server is emptied, and keeps to other cores. */
export async function asClientOf<Result>(server: TestServer | undefined, file: URL, input: unknown) {
  await server?.flush()
  return runWorker<Result>([...(server ? await apartFrom(server.nodes) : []), process.execPath], file, input)
}

/** In a file run by `inOwnProcess`: does the work on the input, prints the result and exits. */
export async function serve<Input>(work: (input: Input) => Promise<unknown>): Promise<void> {
  const result = await work(JSON.parse(process.argv[2] as string))
  process.stdout.write(`${JSON.stringify(result)}\n`, () => process.exit(0))
}

/** Calls per second when `callers` loops each await `call` for `ms`, after a longer warm-up. */
export async function callsPerSecond(callers: number, call: (n: number) => Promise<unknown>, ms = 700) {
  let started = 0
  // Reading the clock on every call would show in the fastest ones.
  let stride = 4
  const runFor = async (durationMs: number) => {
    const from = started
    const begin = performance.now()
    let isOver = false
    const loop = async () => {
      while (!isOver) {
        await call(started++)
        if (started % stride === 0) isOver ||= performance.now() - begin > durationMs
      }
    }
    await Promise.all(Array.from({ length: callers }, loop))
    return ((started - from) / (performance.now() - begin)) * 1000
  }
  if ((await runFor(1.5 * ms)) > 5000) stride = 64
  return runFor(ms)
}

export const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 3)

export async function repeated<Result>(count: number, measure: () => Promise<Result>): Promise<Result[]> {
  const results: Result[] = []
  while (results.length < count) results.push(await measure())
  return results
}

export function median(values: number[]): number {
  return [...values].sort((a, b) => a - b)[values.length >> 1] as number
}

export interface Race {
  work: string
  /** Ours first, then the peers. */
  contenders: string[]
  /** Shown, but not compared against. */
  references?: string[]
  /** The least ratio of ours to the fastest peer. */
  target?: number | undefined
  /** In place of `target`: the most that one of our operations may cost, over the cheapest peer's. */
  maxCost?: number | undefined
  /** One measurement, in operations per second. */
  measure(contender: string): Promise<number>
}

/** A peer below this share of the fastest one's rate is not measured again. */
const WITHIN_REACH = 0.6

/** Compares each contender's best of interleaved rounds, since a shared host's noise only ever slows one. */
export function race({ work, contenders, references = [], target, maxCost, measure }: Race): Row {
  const [ours = '', ...peers] = contenders
  const isCost = maxCost !== undefined
  const show = (rate: number) => (isCost ? `${(1e6 / rate).toFixed(1)} µs` : perSecond(rate))

  async function run(): Promise<Measurement> {
    const best = new Map<string, number>()
    const rateOf = (name: string) => best.get(name) ?? 0
    const fastestPeer = () => peers.reduce((a, b) => (rateOf(b) > rateOf(a) ? b : a))
    let runners = [...contenders, ...references]
    for (let round = 0; round < ROUNDS; round++) {
      for (const name of runners) best.set(name, Math.max(rateOf(name), await measure(name)))
      runners = [ours, ...peers.filter((name) => rateOf(name) >= WITHIN_REACH * rateOf(fastestPeer()))]
    }
    const ratio = rateOf(ours) / rateOf(fastestPeer())
    const shown = [ours, fastestPeer(), ...references].map((name) => `${name} ${show(rateOf(name))}`)
    return { result: isCost ? 1 / ratio : ratio, measured: shown.join(', ') }
  }
  return { work, unit: isCost ? 'cost' : 'ratio', target: maxCost ?? target, measure: run }
}
