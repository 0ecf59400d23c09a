// The README's table: which libraries on Redis get each case wrong. The result is 1 if stalebound does.
import { startRedis } from '../../test/support/servers.js'
import type { Trial } from '../cache/cases.js'
import { ON_REDIS } from '../cache/compare.js'
import { inOwnProcess, type Row } from '../suite.js'

const FAULTS: Record<Trial['name'], string> = {
  slowLoad: "Serves a slow load's data past the TTL",
  deletedDuringLoad: 'Caches the old value of a key that is deleted during its load',
  missTogether: 'Loads more than once when eight instances miss together',
  silentRedis: 'Still waits for a silent Redis after 30 s',
  date: 'Gives a `Date` back as a string',
}

async function whoFails(name: Trial['name'], url: string): Promise<string[]> {
  const contenders = ['stalebound', ...ON_REDIS]
  const fails = (contender: string) =>
    inOwnProcess<boolean>(new URL('../cache/cases.ts', import.meta.url), { name, contender, url })
  const failed = await Promise.all(contenders.map(fails))
  return contenders.filter((_, i) => failed[i])
}

export default async function* (): AsyncIterable<Row> {
  const server = await startRedis()
  try {
    for (const [name, work] of Object.entries(FAULTS)) {
      yield {
        work,
        unit: 'count',
        target: 0,
        async measure() {
          const failing = await whoFails(name as Trial['name'], server.url)
          return {
            result: Number(failing.includes('stalebound')),
            measured: failing.join(', ') || 'none does',
          }
        },
      }
    }
  } finally {
    await server.stop()
  }
}
