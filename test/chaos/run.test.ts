import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { expect, it } from 'vitest'

// The run reports its own hangs, which takes it a while on a busy machine.
const LIMIT_MS = 240_000
/** Its first faults are an eviction and a restart, a failover and a migration, and two failovers. */
const SEED = 11

it.concurrent.for(['single', 'cluster', 'sentinel'])(
  'keeps every promise through a short run of faults on %s',
  { timeout: LIMIT_MS },
  async (topology) => {
    const args = `--import tsx chaos/main.ts --seconds 4 --seed ${SEED} --topology ${topology}`.split(' ')
    const run = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'], timeout: LIMIT_MS })
    const [output, [status]] = await Promise.all([text(run.stdout), once(run, 'close')])

    expect(output).toMatch(/\n[1-9][\d,]* operations, [1-9]\d* faults, 0 violations\n$/)
    for (const rule of ['bound', 'invalidation', 'strong', 'dependency', 'transaction', 'immortal-key'])
      expect(output).toMatch(new RegExp(`^Checked:.* ${rule} [1-9]`, 'm'))
    expect(status).toBe(0)
  },
)
