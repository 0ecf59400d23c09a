import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { expect, it } from 'vitest'
import { hasPostgres } from '../support/postgres.js'

// The run reports its own hangs, which takes it a while on a busy machine.
const LIMIT_MS = 240_000
const SEED = 11
/** The four runs share the machine with each other, and with other tests. */
const PACE = 0.2
/** Deploys, crowds and floods take too long. */
const FAULTS = 'snapshot failover migration eviction clock link loader client table trigger'
const RULES = 'bound invalidation strong dependency transaction context isolation memory immortal-key'.split(
  ' ',
)

const WITH_DATABASE = (await hasPostgres('The chaos run on PostgreSQL')) ? ['postgres'] : []

it.concurrent.for(['single', 'cluster', 'sentinel', ...WITH_DATABASE])(
  'keeps every promise through a short run of faults on %s',
  { timeout: LIMIT_MS },
  async (topology) => {
    const args =
      `--import tsx chaos/main.ts --seconds 4 --pace ${PACE} --seed ${SEED} --topology ${topology} --fault ${FAULTS}`.split(
        ' ',
      )
    const run = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'], timeout: LIMIT_MS })
    const [output, [status]] = await Promise.all([text(run.stdout), once(run, 'close')])

    expect(output).toMatch(/\n\| All \| [1-9][\d,]* \| [1-9]\d* \| 0 \|\n$/)
    const rules = topology === 'postgres' ? ['following'] : RULES
    for (const rule of rules) expect(output).toMatch(new RegExp(`^Checked:.* ${rule} [1-9]`, 'm'))
    expect(status).toBe(0)
  },
)
