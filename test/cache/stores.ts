import { memoryStore } from 'stalebound'
import { afterAll, beforeAll, describe } from 'vitest'
import { startServer } from '../support/servers.js'

/** Runs a suite in process, on one Redis and on a Cluster. `target` gives what a fleet's `join` takes. */
export function onEachStore(suite: (target: () => any, kind: 'memory' | 'single' | 'cluster') => void) {
  describe.each(['memory', 'single', 'cluster'] as const)('%s', (kind) => {
    let target
    beforeAll(async () => {
      target = kind === 'memory' ? undefined : await startServer(kind)
    })
    afterAll(() => target?.stop())
    suite(() => target ?? memoryStore(), kind)
  })
}
