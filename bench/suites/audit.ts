import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { startRedis } from '../../test/support/servers.js'
import { COMMAND, measureCommand, node24 } from '../audit/command.js'
import { fill } from '../audit/fill.js'
import {
  inOwnProcess,
  type Measurement,
  median,
  ROUNDS,
  type Row,
  repeated,
  type Suite,
  shared,
} from '../suite.js'

const [FEW, USUAL, MANY] = [10_000, 1_000_000, 10_000_000]
const LATENCY_MS = 4000
/** The garbage collector's timing alone moves the peak by about this much. */
const SAME_MEMORY = 1.1

const adviseRow = (work: string, args: string): Row => ({
  work,
  unit: 'milliseconds',
  target: 200,
  async measure() {
    const runs = await repeated(3 * ROUNDS, () => measureCommand(['advise', ...args.split(' ')]))
    return { result: median(runs.map((run) => run.ms)), measured: 'from start to exit' }
  },
})

async function scan(url: string, keys: number, count: number, node?: string) {
  const runs = await repeated(count, () => measureCommand(['audit', url, '--no-throttle'], node))
  if (runs.some(({ output }) => output.scanned !== keys)) throw new Error('The audit miscounted the keys.')
  const [ms, peakMb] = [median(runs.map((run) => run.ms)), median(runs.map((run) => run.peakMb))]
  return { ms, peakMb, measured: `${(ms / 1000).toFixed(1)} s, ${peakMb.toFixed(0)} MB at the peak` }
}

const resultOf = (figure: 'ms' | 'peakMb', run: () => ReturnType<typeof scan>) => async () => {
  const scanned = await run()
  return { result: scanned[figure], measured: scanned.measured }
}

async function latencyRise(url: string): Promise<Measurement> {
  const p99 = () =>
    inOwnProcess<number>(new URL('../audit/latency.ts', import.meta.url), { url, ms: LATENCY_MS })
  const pairs = await repeated(ROUNDS, async () => {
    const alone = await p99()
    const audit = spawn(process.execPath, [COMMAND, 'audit', url], { stdio: 'ignore' })
    const exited = once(audit, 'exit')
    const beside = await p99().finally(() => audit.kill())
    const [status] = await exited
    if (status !== null) throw new Error('The audit ended before the measurement did. Use more keys.')
    return { alone, beside }
  })
  const [alone, beside] = [median(pairs.map((pair) => pair.alone)), median(pairs.map((pair) => pair.beside))]
  return {
    result: beside - alone,
    measured: `${alone.toFixed(2)} ms alone, ${beside.toFixed(2)} ms beside it`,
  }
}

const suite: Suite = async function* () {
  yield adviseRow('advise, from flags', '--max-staleness 120s --consistency bounded --lag 15s')
  yield adviseRow('advise, from a policy file', 'examples/policy.yaml')

  const server = await startRedis()
  try {
    const [admin] = await server.primaries()
    if (admin === undefined) throw new Error('The server did not start.')
    /** The server only grows, so rows come in order of size. */
    let filled = 0
    const fillTo = async (keys: number) => {
      await fill(admin, filled, keys)
      filled = keys
      return admin.dbsize()
    }
    const scanOf = (keys: number, count: number) =>
      shared(async () => scan(server.url, await fillTo(keys), count))
    const [few, usual, many] = [scanOf(FEW, ROUNDS), scanOf(USUAL, ROUNDS), scanOf(MANY, 1)]

    yield { work: 'An unthrottled audit of 10,000 keys', unit: 'milliseconds', measure: resultOf('ms', few) }
    yield {
      work: 'An unthrottled audit of 1M keys',
      unit: 'milliseconds',
      target: 10_000,
      measure: resultOf('ms', usual),
    }
    yield {
      work: 'Peak memory for 1M keys',
      unit: 'megabytes',
      target: 200,
      measure: resultOf('peakMb', usual),
    }
    yield {
      work: 'Peak memory for 1M keys, on Node 24',
      unit: 'megabytes',
      target: 200,
      measure: resultOf('peakMb', async () => scan(server.url, await fillTo(USUAL), 1, await node24())),
    }
    yield {
      work: "The rise of another client's p99 during a throttled audit",
      unit: 'milliseconds',
      target: 1,
      measure: () => fillTo(USUAL).then(() => latencyRise(server.url)),
    }
    yield {
      work: 'Peak memory for 10M keys, over that for 1M',
      unit: 'cost',
      target: SAME_MEMORY,
      async measure() {
        const [smaller, larger] = [await usual(), await many()]
        return { result: larger.peakMb / smaller.peakMb, measured: larger.measured }
      },
    }
  } finally {
    await server.stop()
  }
}

export default suite
