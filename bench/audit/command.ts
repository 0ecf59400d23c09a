import { execFile } from 'node:child_process'
import { tmpdir } from 'node:os'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

export const COMMAND = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url))
const PRINT_PEAK = 'data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))'

/** Node 24 gives new objects far more room than Node 20 does. It comes from npm unless it is the one running. */
export async function node24(): Promise<string> {
  if (process.version.startsWith('v24.')) return process.execPath
  const args = ['--yes', '--package', 'node@24', 'node', '--print', 'process.execPath']
  return (await promisify(execFile)('npx', args, { cwd: tmpdir() })).stdout.trim()
}

/** Runs the built command with `--json`, and measures its whole process. */
export async function measureCommand(args: string[], node = process.execPath) {
  const begin = performance.now()
  const nodeArgs = ['--import', PRINT_PEAK, COMMAND, ...args, '--json']
  const { stdout, stderr } = await promisify(execFile)(node, nodeArgs, { maxBuffer: 2 ** 26 })
  return { ms: performance.now() - begin, peakMb: (Number(stderr) * 1024) / 1e6, output: JSON.parse(stdout) }
}
