import { ignore } from '../ignore.js'
import { serverPace, setTimer } from '../time/clock.js'
import type { Attempt, Dialer } from './dial.js'
import { SetupError } from './faults.js'
import { type Channel, openChannel } from './handshake.js'
import { addressOf, nameOf, type SlotMap } from './slot-map.js'

/** The one shard of a server that is no Cluster, and of a Cluster whose slots are not known yet. */
export const PRIMARY = 'primary'

const SEARCH_LIMIT_MS = 3000

/** What the server is, and on a Cluster, which node holds each slot. It opens the connections that tell it. */
export class Topology {
  /** Undefined until a server has said. Sentinel counts as single. */
  kind: 'single' | 'cluster' | undefined = undefined
  slots: SlotMap | undefined = undefined
  private nodes: string[] = []
  private turn = 0
  private readonly searches = new Set<AbortController>()

  constructor(private readonly dialer: Dialer) {}

  async open(node: string, attempt: Attempt): Promise<Channel> {
    const { dialer, slots } = this
    const isSeed = node === PRIMARY || slots === undefined
    const targets = isSeed ? await dialer.seeds(attempt) : [dialer.node(addressOf(node, slots.teller))]
    const channel = await openChannel(targets, attempt)
    const kind = channel.slots ? 'cluster' : 'single'
    if (kind !== (this.kind ?? kind)) {
      channel.connection.close()
      // Processes that start now would lay their keys out differently.
      throw new SetupError(
        `The server ${channel.slots ? 'is now' : 'is no longer'} a Cluster. Restart this process.`,
      )
    }
    this.kind = kind
    this.slots ??= channel.slots
    if (channel.slots?.nodes.size) this.nodes = [...channel.slots.nodes]
    return channel
  }

  /** Opens each node in turn, and the seeds, whose names may outlive all the addresses that we know. */
  openAny(attempt: Attempt, except?: string): Promise<Channel> {
    const nodes = [PRIMARY, ...this.nodes].filter((node) => node !== except)
    return this.open(nodes[this.turn++ % nodes.length] ?? PRIMARY, attempt)
  }

  /** The name of the node that a MOVED or ASK reply from `teller` points to. */
  locate(where: string, teller: string): string {
    return nameOf(addressOf(where, addressOf(teller, (this.slots as SlotMap).teller)))
  }

  /**
   * Asks another node who holds the slots of one that fails. Other slots move only by a MOVED reply, which
   * keeps their calls in order. A connection of its own means that a silent node holds nothing up.
   */
  async findHeirs(failed: string): Promise<void> {
    const owners = this.slots?.primaryOf
    if (owners === undefined) return
    const search = new AbortController()
    const limit = setTimer(serverPace, () => search.abort(), SEARCH_LIMIT_MS)
    this.searches.add(search)
    const channel = await this.openAny({ signal: search.signal, onProgress: ignore }, failed).catch(ignore)
    limit.cancel()
    search.abort()
    this.searches.delete(search)
    channel?.slots?.primaryOf.forEach((owner, slot) => {
      if (owners[slot] === failed && channel.slots?.nodes.has(owner)) owners[slot] = owner
    })
  }

  close(): void {
    for (const search of this.searches) search.abort()
  }
}
