import slotOf from 'cluster-key-slot'
import type { Topology } from '../link.js'

export { slotOf }

/** The one shard of a server that is no Cluster, and of a Cluster whose slots are not known yet. */
export const PRIMARY = 'primary'

/** What the link needs from a client library. A driver has no deadlines: its promises may never settle. */
export interface Driver {
  /** Known at the latest when the driver is prepared. */
  readonly topology: Topology | undefined
  /** While this is false, calls wait with us, where one that times out can still be withdrawn. */
  readonly isPrepared: boolean
  readonly neverResends?: true
  prepare(): Promise<unknown>
  shardOf(routeKey: string): string
  /** May throw. `shard` is what `shardOf` just said about `routeKey`. */
  send(shard: string, routeKey: string, name: string, args: string[]): Promise<unknown>
  /** Called when a probe has failed, to replace a dead connection or to look for the shard's new primary. */
  repair(shard: string): void
  /** Opens a connection for pub/sub. It does not reconnect. May throw. */
  openFeed(onMessage: MessageListener): Feed
  close(): void
}

export type MessageListener = (channel: string, message: string) => void

export interface Feed {
  readonly isClosed: boolean
  subscribe(channel: string): Promise<unknown>
  unsubscribe(channel: string): Promise<unknown>
  ping(): Promise<unknown>
  close(): void
}

/** How a driver reports on its connections. Without a `shard`, the news is about all of them. */
export interface ConnectionObserver {
  /** One more step of connecting has succeeded, so those who wait for it are not waiting in vain. */
  advanced(shard?: string): void
  /** The client has a new connection, and may have forgotten what it sent on the old one. */
  reconnected(): void
  failed(error: unknown, shard?: string): void
}

export function pickAny<T>(items: readonly T[]): T | undefined {
  return items[Math.floor(Math.random() * items.length)]
}

/** Cluster clients send these to any node, or to all, whatever key they are given. */
export const KEYLESS_COMMANDS = new Set(['dbsize', 'echo', 'info', 'ping', 'publish', 'scan', 'time'])

/** The arguments of an EVAL that runs a command, since every client sends a script to its key's primary. */
export function asScript(routeKey: string, name: string, args: string[]): string[] {
  return ['return redis.call(unpack(ARGV))', '1', routeKey, name, ...args]
}
