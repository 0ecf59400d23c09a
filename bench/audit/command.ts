import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

export const COMMAND = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url))
const PRINT_PEAK = 'data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))'

/** Runs the built command with `--json`, and measures its whole process. */
export async function measureCommand(args: string[]) {
  const begin = performance.now()
  const nodeArgs = ['--import', PRINT_PEAK, COMMAND, ...args, '--json']
  const { stdout, stderr } = await promisify(execFile)(process.execPath, nodeArgs, { maxBuffer: 2 ** 26 })
  return { ms: performance.now() - begin, peakMb: (Number(stderr) * 1024) / 1e6, output: JSON.parse(stdout) }
}
