import { afterAll, beforeAll, describe } from 'vitest'
import { combinations, connect } from '../support/clients.js'
import { availableFlavors, startServer } from '../support/servers.js'
import { cacheContract } from './contract.js'

for (const flavor of await availableFlavors()) {
  for (const kind of ['single', 'cluster', 'sentinel'] as const) {
    describe(`${flavor} ${kind}`, () => {
      let server
      beforeAll(async () => {
        server = await startServer(kind, { flavor })
      })
      afterAll(() => server?.stop())

      // Every client on Redis 8, and one on the other servers.
      const clients = combinations
        .filter((other) => other.kind === kind)
        .slice(0, flavor === 'redis8' ? undefined : 1)
      for (const [position, { client }] of clients.entries()) {
        for (const near of position === 0 ? [true, false] : [position % 2 === 0]) {
          describe(`${client}, near: ${near}`, () => {
            let connection
            beforeAll(async () => {
              connection = await connect(server, client, { timeout: '10s' })
            })
            afterAll(() => connection?.close())
            cacheContract(() => connection.store, { near })
          })
        }
      }
    })
  }
}
