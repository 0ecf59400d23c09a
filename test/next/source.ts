import { once } from 'node:events'
import { createServer } from 'node:http'
import { deferred } from '../cache/source.js'
import { HOST } from '../support/servers.js'

/** An HTTP source whose keys have versions, and whose reads can be held or made to fail. */
export async function startSource() {
  const keys = new Map()
  const of = (id) => keys.get(id) ?? keys.set(id, { version: 1, reads: 0 }).get(id)
  const server = createServer(async (request, response) => {
    const key = of(decodeURIComponent(request.url!.slice(1)))
    const { version, gate, isFailing } = key
    key.reads++
    key.gate = undefined
    gate?.reached.resolve()
    await gate?.opened.promise
    response.writeHead(isFailing ? 500 : 200).end(`version ${version}`)
  })
  await once(server.listen(0, HOST), 'listening')
  return {
    url: `http://${HOST}:${(server.address() as any).port}`,
    of,
    /** The next read of the key takes its version, and then waits for `release`. */
    hold(id) {
      const gate = { reached: deferred(), opened: deferred() }
      of(id).gate = gate
      return { reached: gate.reached.promise, release: gate.opened.resolve }
    },
    async stop() {
      server.closeAllConnections()
      await once(server.close(), 'close')
    },
  }
}
