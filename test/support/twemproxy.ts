import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { serverCommand } from '../../scripts/install-servers.js'
import { HOST, nextPort, startWatchdog, until } from './server-node.js'

/** The real twemproxy, in front of the servers on these ports. */
export async function startTwemproxy(ports: number[]) {
  const folder = mkdtempSync(join(tmpdir(), 'stalebound-twemproxy-'))
  const [port, file] = [nextPort(), join(folder, 'proxy.yml')]
  const servers = ports.map((each) => `    - ${HOST}:${each}:1\n`).join('')
  writeFileSync(file, `pool:\n  listen: ${HOST}:${port}\n  redis: true\n  servers:\n${servers}`)
  const [program, ...leading] = await serverCommand('twemproxy')
  const child = spawn(
    program!,
    [...leading, '-c', file, '-o', join(folder, 'log'), '-a', HOST, '-s', String(nextPort())],
    {
      stdio: 'ignore',
    },
  )
  const watchdog = startWatchdog(child.pid!, folder)
  child.once('exit', () => watchdog.kill('SIGKILL'))
  await until('twemproxy listens', () => {
    const socket = connect(port, HOST)
    return once(socket, 'connect').finally(() => socket.destroy())
  })
  return {
    port,
    async stop() {
      if (child.kill('SIGKILL')) await once(child, 'exit')
      rmSync(folder, { recursive: true })
    },
  }
}
