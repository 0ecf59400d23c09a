// Clients put arguments on their errors, and Redis quotes them in its replies. So no error is passed on,
// not even as a cause: each is retold from fixed phrases.

import { StoreError } from '../errors.js'

/** A client can lose count of its replies when a connection breaks. */
export const wrongReply = () => new StoreError("The client passed on another command's reply.")

/** A mistake in how the store is set up. The message is our own, and safe to show. */
export class SetupError extends Error {}

/** Replies that mean that the server serves nobody, or not us. */
const OUTAGE_REPLY =
  /^(LOADING|BUSY|CLUSTERDOWN|MASTERDOWN|NOAUTH|WRONGPASS|DENIED|MOVED|ASK|ERR max number)\b/
const DENIAL = /^NOPERM|ACL failure in script|The user executing the script can't/
const LOGIN_FAILURE = /\b(WRONGPASS|NOAUTH)\b/

const ADVICE: Record<string, string> = {
  WRONGTYPE: 'the key holds another type of value',
  OOM: 'the server has reached maxmemory, and may not evict',
  READONLY: 'the server is a replica, and the store needs the primary',
  LOADING: 'the server is still loading its data',
  BUSY: 'the server is running a long script',
  CLUSTERDOWN: 'the Cluster is not serving this slot',
  CROSSSLOT: 'the keys are in different slots',
  TRYAGAIN: 'the slot is being moved',
  MOVED: 'another node holds the key. For a Cluster, pass a URL or a Cluster client',
  DENIED: 'the server is in protected mode',
}

const SAFE_PHRASES = new RegExp(
  [
    '(hash )?value is not (an integer( or out of range)?|a valid float)',
    'increment or decrement would overflow',
    'invalid expire time',
    'unknown (sub)?command',
    'wrong number of arg(ument)?s',
    'syntax error',
    'DB index is out of range',
    'SELECT is not allowed in cluster mode',
    'max number of clients reached',
    'Error compiling script',
    'attempt to (call|compare|concatenate|index|perform arithmetic)',
    'arguments must be strings or integers',
    'too many results to unpack',
    String.raw`(?<=@)user_script:\d+`,
  ].join('|'),
  'gi',
)

export function messageOf(error: unknown): string {
  return String((error as Error | undefined)?.message ?? error)
}

/** Whether Redis itself said this, as opposed to the client or the network. */
function isReply(error: unknown): boolean {
  const { name, code, constructor: type } = Object(error)
  if (name === 'ReplyError' || /^(Simple|Blob)Error$/.test(type?.name)) return true
  return code === undefined && /^[A-Z]{3,} /.test(messageOf(error))
}

/** Whether the error counts against the shard's breaker. */
export function isOutage(error: unknown): boolean {
  return !isReply(error) || OUTAGE_REPLY.test(messageOf(error))
}

export interface Fault {
  /** One or more whole sentences. */
  readonly text: string
  /** Set if it will not go away until somebody changes a setting. */
  readonly needsFixing?: boolean
}

function explainDenial(message: string): string {
  const command = /to run the '([a-z|_-]+)' command/.exec(message)?.[1]
  const what = command ? `the command ${command}` : (/\b(key|channel)s?\b/.exec(message)?.[1] ?? 'command')
  return `The Redis user's ACL denies ${command ? what : `a ${what} that the store needs`} (NOPERM).`
}

/** What went wrong, or undefined if all that is known is that the connection is gone. */
export function explain(error: unknown): Fault | undefined {
  const message = messageOf(error)
  if (error instanceof SetupError) return { text: message, needsFixing: true }
  const login = LOGIN_FAILURE.exec(message)?.[1]
  if (login !== undefined) {
    const problem = login === 'NOAUTH' ? 'needs a password' : 'refused the user name or password'
    return { text: `Redis ${problem} (${login}). Check the URL or the client's options.`, needsFixing: true }
  }
  if (DENIAL.test(message)) return { text: explainDenial(message), needsFixing: true }
  if (isReply(error)) {
    const code = /^[A-Z]{3,20}(?= )/.exec(message)?.[0] ?? 'ERR'
    const detail = ADVICE[code] ?? message.match(SAFE_PHRASES)?.join(', ')
    return { text: `Redis replied ${code}${detail ? `: ${detail}` : ''}.` }
  }
  const { code, cause, lastNodeError } = Object(error)
  if (typeof code !== 'string' || !/^[A-Z_\d]+$/.test(code)) {
    const inner = cause ?? lastNodeError
    return inner === undefined ? undefined : explain(inner)
  }
  return /CERT|SIGNATURE/.test(code)
    ? {
        text: `The server's certificate was refused (${code}). For a private CA, set tls.ca.`,
        needsFixing: true,
      }
    : { text: `The connection to Redis failed (${code}).` }
}
