import type { Address } from './dial.js'

const SLOTS = 16_384

/** The reply to CLUSTER SLOTS: each range with its primary, then its replicas. */
export type SlotRanges = [first: number, last: number, ...nodes: [host: string | null, port: number][]][]

const CRC16 = Uint16Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 8
  for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)
  return crc
})

/** As the server does it. cluster-key-slot is wrong about a key with `{}` before another `}`. */
export function slotOf(key: string): number {
  const open = key.indexOf('{')
  const close = open < 0 ? -1 : key.indexOf('}', open)
  let crc = 0
  for (const byte of Buffer.from(close > open + 1 ? key.slice(open + 1, close) : key)) {
    crc = ((crc << 8) & 0xffff) ^ (CRC16[(crc >> 8) ^ byte] as number)
  }
  return crc % SLOTS
}

export function nameOf({ host, port }: Address): string {
  return `${host}:${port}`
}

/** A node that does not know its own host is reached the same way as the one that told of it. */
function locate(host: string | null, port: number, teller: Address): Address {
  return { host: host && host !== '?' ? host : teller.host, port }
}

export function addressOf(name: string, teller: Address): Address {
  const colon = name.lastIndexOf(':')
  return locate(name.slice(0, colon), Number(name.slice(colon + 1)), teller)
}

/** Which node holds each slot of a Cluster, as one node told it. Nodes are named `host:port`. */
export class SlotMap {
  readonly primaryOf: string[]
  /** Replicas too. */
  readonly nodes = new Set<string>()

  constructor(
    ranges: SlotRanges,
    readonly teller: Address,
  ) {
    // For a slot that nobody serves, the teller answers with an error that says so.
    this.primaryOf = new Array<string>(SLOTS).fill(nameOf(teller))
    for (const [first, last, ...holders] of ranges) {
      const names = holders.map(([host, port]) => nameOf(locate(host, port, teller)))
      for (const name of names) this.nodes.add(name)
      if (names[0] !== undefined) this.primaryOf.fill(names[0], first, last + 1)
    }
  }
}
