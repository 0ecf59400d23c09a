import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'

// `npm test` has just built the real command. A bare `vitest` runs the source, so that it needs no build.
const command =
  process.env.npm_lifecycle_event === 'test'
    ? [fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url))]
    : ['--import', 'tsx', fileURLToPath(new URL('../../src/cli/main.ts', import.meta.url))]

/** Runs `stalebound` in its own process, and resolves whatever its exit status. */
export function stalebound(args: string[], { input = '' as string | Buffer, env = {} } = {}) {
  return new Promise<{ status: number; stdout: string; stderr: string }>((resolve) => {
    const options = { env: { ...process.env, ...env }, maxBuffer: 2 ** 26 }
    const child = execFile(process.execPath, [...command, ...args], options, (_, stdout, stderr) =>
      resolve({ status: child.exitCode ?? -1, stdout, stderr }),
    )
    child.stdin?.on('error', () => {}).end(input)
  })
}
