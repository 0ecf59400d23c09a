// How a worker's process is started: from a bundle, and on other cores than its server.
import { execFile } from 'node:child_process'
import { basename, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

const run = promisify(execFile)
const bundles = new Map<string, Promise<string>>()

/** Workers are one folder below `bench/`. Their bundles go among its packages, to import those. */
async function bundle(worker: URL): Promise<string> {
  const { build } = await import('esbuild')
  const outdir = fileURLToPath(new URL('../node_modules/.workers', worker))
  const name = `${basename(fileURLToPath(new URL('.', worker)))}-${basename(worker.pathname, '.ts')}`
  await build({
    entryPoints: { [name]: fileURLToPath(worker) },
    outdir,
    outExtension: { '.js': '.mjs' },
    bundle: true,
    // So that each library is still loaded only by the process that measures it.
    splitting: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
    tsconfig: fileURLToPath(new URL('../tsconfig.json', worker)),
    define: { 'import.meta.url': JSON.stringify(worker.href) },
  })
  return join(outdir, `${name}.mjs`)
}

/** The path of the worker as JavaScript, which starts faster than TypeScript does. */
export function bundled(worker: URL): Promise<string> {
  if (!bundles.has(worker.href)) bundles.set(worker.href, bundle(worker))
  return bundles.get(worker.href) as Promise<string>
}

/** The cores that this process may use, or none where there is no `taskset` to say. */
async function allowedCores(): Promise<number[]> {
  const { stdout } = await run('taskset', ['-p', String(process.pid)]).catch(() => ({ stdout: '' }))
  const bits = BigInt(`0x${stdout.match(/([\da-f]+)\s*$/)?.[1] ?? 0}`).toString(2)
  return [...bits].reverse().flatMap((bit, core) => (bit === '1' ? [core] : []))
}

/** Half of the cores for servers and half for a worker. When the two meet on one, a rate can halve. */
export async function splitCores() {
  const cores = process.env.BENCH_PIN === 'off' ? [] : await allowedCores()
  const half = cores.length >> 1
  return half === 0 ? undefined : { servers: cores.slice(0, half).join(), worker: cores.slice(half).join() }
}

/** Moves the servers to their cores, and returns the words that start a command on the others. */
export async function apartFrom(servers: { pid: number }[]): Promise<string[]> {
  const cores = await splitCores()
  if (cores === undefined) return []
  for (const { pid } of servers) await run('taskset', ['-acp', cores.servers, String(pid)])
  return ['taskset', '-c', cores.worker]
}
