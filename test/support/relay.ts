import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { HOST } from './server-node.js'

export type Relay = Awaited<ReturnType<typeof startRelay>>

interface Link {
  readonly client: Socket
  readonly server: Socket
  fate?: 'lose-reply' | 'black-hole'
}

/** A TCP relay to a loopback port, through which a test breaks the network. */
export async function startRelay(targetPort: number) {
  const links = new Set<Link>()
  let held: (() => void)[] | undefined
  let delayMs = 0
  let bytesPerMs = Infinity
  let trap: { match: string; sprung(): void } | undefined

  function drop(link: Link): void {
    links.delete(link)
    link.client.destroy()
    link.server.destroy()
  }

  /** Returns a function that runs one direction's steps in order, under the faults in force. */
  function lane(link: Link, delayOf: () => number) {
    let delayed = 0
    let previous = Promise.resolve()
    const deliver = (step: () => void) => {
      if (link.fate === 'black-hole') return
      if (held) held.push(step)
      else step()
    }
    return (step: () => void) => {
      if (delayOf() === 0 && delayed === 0) return deliver(step)
      delayed++
      const due = new Promise((resolve) => setTimeout(resolve, delayOf()).unref())
      previous = Promise.all([previous, due]).then(() => {
        delayed--
        deliver(step)
      })
    }
  }

  const listener = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    const server = connect({ port: targetPort, host: HOST, noDelay: true })
    const link: Link = { client, server }
    const toServer = lane(link, () => 0)
    const toClient = lane(link, () => delayMs)
    let onLost = () => {}
    const pace = (from: Socket, { length }: Buffer) => {
      if (bytesPerMs === Infinity || length < bytesPerMs) return
      from.pause()
      setTimeout(() => from.resume(), length / bytesPerMs)
    }
    links.add(link)
    client.on('data', (chunk) => {
      if (trap && chunk.toString().toLowerCase().includes(trap.match.toLowerCase())) {
        link.fate = 'lose-reply'
        onLost = trap.sprung
        trap = undefined
      }
      toServer(() => server.write(chunk))
      pace(client, chunk)
    })
    server.on('data', (chunk) => {
      pace(server, chunk)
      if (link.fate !== 'lose-reply') return toClient(() => client.write(chunk))
      drop(link)
      onLost()
    })
    client.on('error', () => {}).on('end', () => toServer(() => server.end()))
    client.on('close', () => toServer(() => drop(link)))
    server.on('error', () => {}).on('close', () => toClient(() => client.end()))
  })
  await once(listener.listen(0, HOST), 'listening')
  const { port } = listener.address() as AddressInfo

  function cut(): void {
    for (const link of links) drop(link)
  }

  return {
    port,
    url: `redis://${HOST}:${port}`,
    /** How many connections are open. */
    connections: () => links.size,
    /** Holds all traffic, on new connections too, until `resume`. */
    silence(): void {
      held ??= []
    },
    /** Delivers what was held, late, and ends the silence. */
    resume(): void {
      const steps = held ?? []
      held = undefined
      for (const step of steps) step()
    },
    /** Discards all traffic on the connections that are open now, for good. New connections work. */
    blackHole(): void {
      for (const link of links) link.fate = 'black-hole'
    },
    /** Closes the open connections, losing what they held. New ones are accepted. */
    cut,
    /** Delays each reply. Zero ends the delay. */
    delay(ms: number): void {
      delayMs = ms
    },
    /** Passes at most this much each way, on each connection. */
    throttle(megabitsPerSecond: number): void {
      bytesPerMs = megabitsPerSecond * 125
    },
    /** Lets the next request that holds `match` through, drops the next reply and cuts that link. Resolves then. */
    loseNextReply(match: string): Promise<void> {
      return new Promise((sprung) => {
        trap = { match, sprung }
      })
    },
    async stop(): Promise<void> {
      cut()
      await new Promise((resolve) => listener.close(resolve))
    },
  }
}
