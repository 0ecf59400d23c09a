import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

/** One line of the report. */
export interface Row {
  work: string
  /** Our figure and the peers', with units. */
  measured: string
  /** What is held against the target, such as a ratio. */
  result: string
  target: string
  /** Undefined where the row only informs. */
  met: boolean | undefined
}

/** Each file in `suites/` exports one as its default, and `npm run bench -- NAME` runs it. */
export type Suite = () => AsyncIterable<Row>

/** Runs a file in its own process, against the built package, and returns the JSON of its last line. */
export async function inOwnProcess<Result>(file: URL, input: unknown, nodeFlags: string[] = []) {
  const { stdout } = await promisify(execFile)(
    process.execPath,
    [...nodeFlags, '--import', 'tsx', fileURLToPath(file), JSON.stringify(input)],
    { env: { ...process.env, TSX_TSCONFIG_PATH: fileURLToPath(new URL('tsconfig.json', import.meta.url)) } },
  )
  return JSON.parse(stdout.trimEnd().split('\n').at(-1) as string) as Result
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

const ONLY = new RegExp(process.env.BENCH_ONLY ?? '')
/** Whether to run the measurements that `BENCH_ONLY` cannot name, too. */
export const RUNS_ALL = process.env.BENCH_ONLY === undefined

export function median(values: number[]): number {
  return [...values].sort((a, b) => a - b)[values.length >> 1] as number
}

export const perSecond = (rate: number) =>
  rate < 1e3
    ? `${rate.toFixed(rate < 10 ? 2 : 0)}/s`
    : rate >= 1e6
      ? `${(rate / 1e6).toFixed(2)}M/s`
      : `${(rate / 1e3).toFixed(rate < 1e5 ? 1 : 0)}k/s`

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

/** Compares each contender's best of interleaved rounds, since a shared host's noise only ever slows one. */
export async function race(race: Race): Promise<Row> {
  const { work, contenders, references = [], target, maxCost, measure } = race
  if (!ONLY.test(work)) return { work, measured: 'not run', result: '', target: '', met: undefined }
  const all = [...contenders, ...references].map((name) => ({ name, rates: [] as number[] }))
  for (let round = 0; round < ROUNDS; round++) {
    const fastestPeer = Math.max(...all.slice(1, contenders.length).flatMap(({ rates }) => rates))
    for (const [i, { name, rates }] of all.entries()) {
      const isOutOfReach = i >= contenders.length || (i > 0 && Math.max(...rates) < 0.45 * fastestPeer)
      if (round === 0 || !isOutOfReach) rates.push(await measure(name))
    }
  }
  const [ours = 0, ...peers] = all.slice(0, contenders.length).map(({ rates }) => Math.max(...rates))
  const ratio = ours / Math.max(...peers)
  const listed = (show: (rate: number) => string) =>
    all.map(({ name, rates }) => `${name} ${show(Math.max(...rates))}`).join(', ')
  if (maxCost !== undefined) {
    const measured = listed((rate) => `${(1e6 / rate).toFixed(1)} µs`)
    const cost = 1 / ratio
    return {
      work,
      measured,
      result: `${cost.toFixed(2)}×`,
      target: `at most ${maxCost}×`,
      met: cost <= maxCost,
    }
  }
  return {
    work,
    measured: listed(perSecond),
    result: peers.length > 0 ? `${ratio.toFixed(2)}×` : '',
    target: target === undefined ? '' : `${target}×`,
    met: target === undefined ? undefined : ratio >= target,
  }
}
