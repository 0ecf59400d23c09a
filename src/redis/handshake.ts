import type { Connection } from './connection.js'
import { type Attempt, dialAny, type Target } from './dial.js'
import { isOutage, ReplyError, SetupError } from './faults.js'
import type { Script } from './script.js'
import { SlotMap, type SlotRanges } from './slot-map.js'

const OLDEST_MAJOR = 7

/** The server at the end of one connection. Each connection has an object of its own. */
export interface Server {
  /** `redis_version`, which Valkey gives as 7.2.4. */
  readonly version: string | undefined
  /** `run_id`, which changes at a restart. Undefined where INFO is denied or lacks it. */
  readonly id: string | undefined
}

/** A connection to a server that has said what it is. */
export interface Channel {
  readonly connection: Connection
  readonly server: Server
  /** Set if the server is a node of a Cluster. */
  readonly slots: SlotMap | undefined
  /** The hashes of the scripts that have been sent on it. */
  readonly hashes: WeakMap<Script, string>
}

export function parseInfo(text: unknown): Map<string, string> {
  const lines = [...String(text ?? '').matchAll(/^(\w+):(.*)$/gm)]
  return new Map(lines.map(([, name = '', value = '']) => [name, value]))
}

/** The reply, or undefined if an ACL or a proxy refuses the question. */
function inquire(connection: Connection, ...words: string[]): Promise<unknown> {
  return connection.ask(...words).catch((error) => {
    if (!isOutage(error)) return undefined
    if (error instanceof ReplyError || !connection.wasClosedByServer) throw error
    throw new SetupError(
      'The server answered PING, and hung up when asked what it is, as twemproxy does. Such a proxy can ' +
        'send a script to the wrong shard. Connect to Redis itself, or to a Cluster.',
    )
  })
}

async function identify(connection: Connection, target: Target, attempt: Attempt): Promise<Channel> {
  const [text, ranges] = await Promise.all([
    inquire(connection, 'info'),
    inquire(connection, 'cluster', 'slots'),
  ])
  const info = parseInfo(text)
  // No ACL can deny HELLO.
  const hello = text === undefined ? await inquire(connection, 'hello', '2') : undefined
  const fromHello = (field: string) =>
    Array.isArray(hello) && hello.includes(field) ? String(hello[hello.indexOf(field) + 1]) : undefined
  const version = info.get('redis_version') ?? fromHello('version')
  const mode = info.get('redis_mode') ?? info.get('server_mode') ?? fromHello('mode')
  const slots = Array.isArray(ranges) ? new SlotMap(ranges as SlotRanges, target) : undefined

  if (mode === 'sentinel') {
    throw new SetupError('The URL names a Sentinel. Pass redisStore a client that is set up for Sentinel.')
  }
  const [number, major] = /^(\d+)[.\d]*/.exec(version ?? '') ?? []
  // Look-alikes may claim an old version, and have the newer commands all the same.
  const isLookAlike = info.has('upstash_version') || info.has('dragonfly_version')
  if (Number(major) < OLDEST_MAJOR && !isLookAlike) {
    throw new SetupError(`The server is Redis ${number}, and the store needs Redis 7.0 or later, or Valkey.`)
  }
  if (mode === 'cluster' && slots === undefined) {
    throw new SetupError('The server is a Cluster, and refused CLUSTER SLOTS. Add +cluster|slots to the ACL.')
  }
  if (slots === undefined && info.get('role') === 'slave' && info.get('slave_read_only') === '1') {
    throw new SetupError('The server is a replica (READONLY), and the store needs the primary.')
  }
  if (slots === undefined) await target.prepare?.(connection, info, attempt)
  return {
    connection,
    server: { version, id: info.get('run_id') || undefined },
    slots,
    hashes: new WeakMap(),
  }
}

/** Connects to one of the targets and asks what it is. Rejects if the store cannot work on it. */
export async function openChannel(targets: Target[], attempt: Attempt): Promise<Channel> {
  const { connection, target } = await dialAny(targets, attempt)
  return identify(connection, target, attempt).catch((error) => {
    connection.close()
    throw error
  })
}
