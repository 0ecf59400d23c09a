import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { expect, it } from 'vitest'
import { hasPostgres } from '../support/postgres.js'

// The run reports its own hangs, which takes it a while on a busy machine.
const LIMIT_MS = 240_000
/** Its first faults are an eviction and a restart, a failover and a migration, and two failovers. */
const SEED = 11

const WITH_DATABASE = (await hasPostgres('The chaos run on PostgreSQL')) ? ['postgres'] : []

it.concurrent.for(['single', 'cluster', 'sentinel', ...WITH_DATABASE])(
  'keeps every promise through a short run of faults on %s',
  { timeout: LIMIT_MS },
  async (topology) => {
    const args = `--import tsx chaos/main.ts --seconds 4 --seed ${SEED} --topology ${topology}`.split(' ')
    const run = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'], timeout: LIMIT_MS })
    const [output, [status]] = await Promise.all([text(run.stdout), once(run, 'close')])

    expect(output).toMatch(/\n[1-9][\d,]* operations, [1-9]\d* faults, 0 violations\n$/)
    const rules =
      topology === 'postgres'
        ? ['following']
        : ['bound', 'invalidation', 'strong', 'dependency', 'transaction', 'immortal-key']
    for (const rule of rules) expect(output).toMatch(new RegExp(`^Checked:.* ${rule} [1-9]`, 'm'))
    expect(status).toBe(0)
  },
)
