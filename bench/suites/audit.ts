import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { startRedis } from '../../test/support/servers.js'
import { COMMAND, measureCommand, node24 } from '../audit/command.js'
import { fill } from '../audit/fill.js'
import { inOwnProcess, median, ROUNDS, type Row, type Suite } from '../suite.js'

/** The targets are for a million. */
const KEYS = Number(process.env.BENCH_AUDIT_KEYS ?? 1e6)
const LATENCY_MS = 4000
/** The garbage collector's timing alone moves the peak by about this much. */
const SAME_MEMORY = 1.1

async function rounds<T>(count: number, measure: () => Promise<T>): Promise<T[]> {
  const results: T[] = []
  while (results.length < count) results.push(await measure())
  return results
}

async function adviseRow(work: string, args: string): Promise<Row> {
  const runs = await rounds(3 * ROUNDS, () => measureCommand(['advise', ...args.split(' ')]))
  const ms = median(runs.map((run) => run.ms))
  return {
    work,
    measured: 'from start to exit',
    result: `${ms.toFixed(0)} ms`,
    target: '200 ms',
    met: ms <= 200,
  }
}

async function scan(url: string, keys: number, count: number, node?: string) {
  const runs = await rounds(count, () => measureCommand(['audit', url, '--no-throttle'], node))
  if (runs.some(({ output }) => output.scanned !== keys)) throw new Error('The audit miscounted the keys.')
  const seconds = median(runs.map(({ ms }) => ms)) / 1000
  const peakMb = median(runs.map((run) => run.peakMb))
  const work = `audit of ${keys.toLocaleString('en-US')} keys, unthrottled`
  return { seconds, peakMb, work, measured: `${seconds.toFixed(1)} s, ${peakMb.toFixed(0)} MB at the peak` }
}

async function latencyRow(url: string): Promise<Row> {
  const p99 = () =>
    inOwnProcess<number>(new URL('../audit/latency.ts', import.meta.url), { url, ms: LATENCY_MS })
  const pairs = await rounds(ROUNDS, async () => {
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
    work: "another client's p99 during a throttled audit",
    measured: `${alone.toFixed(2)} ms alone, ${beside.toFixed(2)} ms beside it`,
    result: `a rise of ${(beside - alone).toFixed(2)} ms`,
    target: 'under 1 ms',
    met: beside - alone < 1,
  }
}

const suite: Suite = async function* () {
  yield await adviseRow('advise, from flags', '--max-staleness 120s --consistency bounded --lag 15s')
  yield await adviseRow('advise, from a policy file', 'examples/policy.yaml')

  const server = await startRedis()
  try {
    const [admin] = await server.primaries()
    if (admin === undefined) throw new Error('The server did not start.')
    await fill(admin, 0, KEYS)
    const { seconds, peakMb, work, measured } = await scan(server.url, await admin.dbsize(), ROUNDS)
    yield { work, measured, result: '', target: '10 s, 200 MB', met: seconds <= 10 && peakMb <= 200 }
    const newer = await scan(server.url, await admin.dbsize(), 1, await node24())
    yield {
      work: `${work}, on Node 24`,
      measured: newer.measured,
      result: '',
      target: '200 MB',
      met: newer.peakMb <= 200,
    }
    yield await latencyRow(server.url)

    await fill(admin, KEYS, 10 * KEYS)
    const large = await scan(server.url, await admin.dbsize(), 1)
    const growth = large.peakMb / peakMb
    yield {
      work: large.work,
      measured: large.measured,
      result: `${growth.toFixed(2)}× the memory`,
      target: `no more memory (${SAME_MEMORY}× allows for noise)`,
      met: growth <= SAME_MEMORY,
    }
  } finally {
    await server.stop()
  }
}

export default suite
