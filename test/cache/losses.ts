import { once } from 'node:events'
import { type AddressInfo, connect, createServer } from 'node:net'
import { startRelay } from '../support/relay.js'
import { HOST, startRedis, until } from '../support/servers.js'

/** One address for whichever server is `port` now. `rewrite` makes a filter for one connection's replies. */
export async function startAddress(port: number, rewrite = () => (reply: string) => reply) {
  const sockets = new Set<any>()
  const listener = createServer({ noDelay: true }, (client) => {
    const [server, filter] = [connect({ port, host: HOST, noDelay: true }), rewrite()]
    for (const socket of [client, server]) sockets.add(socket.on('error', () => {}))
    client.pipe(server)
    server.on('data', (chunk) => client.write(filter(chunk.toString('latin1')), 'latin1'))
    server.on('close', () => client.destroy())
  })
  await once(listener.listen(0, HOST), 'listening')
  return {
    url: `redis://${HOST}:${(listener.address() as AddressInfo).port}`,
    moveTo(next: number) {
      port = next
    },
    async stop() {
      for (const socket of sockets) socket.destroy()
      await new Promise((resolve) => listener.close(resolve))
    },
  }
}

/** After `remember`, the server loses all that it is told. `forget` makes that happen. */
export const LOSSES = {
  async 'a restart from a snapshot'({ started }) {
    const { url, nodes } = await started(startRedis())
    return {
      url,
      remember: () => nodes[0].admin.save(),
      forget: () => nodes[0].restart({ fromSnapshot: true }),
    }
  },
  async 'a failover to a lagging replica'({ started }) {
    const primary = await started(startRedis())
    const link = await started(startRelay(primary.port))
    const replica = await started(startRedis({ args: ['--replicaof', HOST, String(link.port)] }))
    const address = await started(startAddress(primary.port))
    const [old, heir] = [primary.nodes[0], replica.nodes[0]]
    return {
      url: address.url,
      async remember() {
        await old.admin.set('last', 'write')
        await until('the replica has caught up', () => heir.admin.get('last'))
        link.silence()
      },
      async forget() {
        await heir.admin.replicaof('NO', 'ONE')
        address.moveTo(replica.port)
        await old.kill()
      },
    }
  },
}
