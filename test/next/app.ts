// A copy of an application, with the built package, as real Next.js processes.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { cp, mkdir, mkdtemp, readdir, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { CHECKOUT, copyBuilt, run } from '../package/consumer.js'
import { HOST, startWatchdog, until } from '../support/server-node.js'

export const EXAMPLE = join(CHECKOUT, 'examples/next')
const APP_FILES = ['app', 'cache', 'lib', 'jsconfig.json', 'next.config.js', 'package.json']
/** Empty, so that Next.js sets it. */
const ENV = { NEXT_TELEMETRY_DISABLED: '1', NO_COLOR: '1', NODE_ENV: '' }

/** The copy is made under `home`, whose packages it uses. `overlay` is a folder of more files. */
export async function copyApp(home: string, overlay?: string) {
  const next = join(home, 'node_modules/next/dist/bin/next')
  await mkdir(join(home, '.scratch'), { recursive: true })
  const folder = await mkdtemp(join(home, '.scratch/app-'))
  for (const name of (await readdir(home)).filter((name) => APP_FILES.includes(name)))
    await cp(join(home, name), join(folder, name), { recursive: true })
  if (overlay) await cp(overlay, folder, { recursive: true })
  await copyBuilt(join(folder, 'node_modules/stalebound'))
  return {
    folder,
    build: (env: Record<string, string>) =>
      run(folder, process.execPath, [next, 'build'], { ...ENV, ...env }),
    serve: (command: 'start' | 'dev', env: Record<string, string>) => serve(folder, [next, command], env),
    remove: () => rm(folder, { recursive: true, force: true, maxRetries: 5 }),
  }
}

async function serve(cwd: string, command: string[], env: Record<string, string>) {
  const args = [...command, '--hostname', HOST, '--port', '0']
  // In a group of its own, since `next dev` starts a second process.
  const child = spawn(process.execPath, args, {
    cwd,
    env: { ...process.env, ...ENV, ...env },
    detached: true,
  })
  const group = -(child.pid as number)
  const exited = once(child, 'exit')
  const watchdog = startWatchdog(group, '')
  let output = ''
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text))
  const url = await until('Next.js is ready', () => /Local: +(\S+).*Ready/s.exec(output)?.[1], 60_000)
  return {
    url: url as string,
    output: () => output,
    async stop() {
      watchdog.stdin?.end()
      await exited
    },
  }
}
