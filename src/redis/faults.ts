// Redis quotes arguments in its error replies. So no error is passed on, not even as a cause: each is
// retold from fixed phrases.

import type { StoreError } from '../errors.js'

/** What Redis itself said, as opposed to the network. */
export class ReplyError extends Error {}

/** A mistake in how the store is set up. The message is our own, and safe to show. */
export class SetupError extends Error {}

/** Replies that mean that the server serves nobody, or not us. */
const OUTAGE_REPLY = /^(LOADING|BUSY|CLUSTERDOWN|MASTERDOWN|NOAUTH|WRONGPASS|DENIED|ERR max number)\b/
const DENIAL = /^NOPERM|ACL failure in script|The user executing the script can't/
const LOGIN_FAILURE = /\b(WRONGPASS|NOAUTH)\b/

/** Replies that are about one call's data, or that pass by themselves. Any other will come again and again. */
const PASSING_REPLY = /^(WRONGTYPE|TRYAGAIN|MOVED|ASK|READONLY)\b|value is not|overflow|invalid expire time/

const ADVICE: Record<string, string> = {
  WRONGTYPE: 'the key holds another type of value',
  OOM: 'the server has reached maxmemory, and may not evict',
  READONLY: 'the server is a replica, and the store needs the primary',
  LOADING: 'the server is still loading its data',
  BUSY: 'the server is running a long script',
  CLUSTERDOWN: 'the Cluster is not serving this slot',
  CROSSSLOT: 'the keys are in different shards. For many shards behind one endpoint, set sharded: true',
  TRYAGAIN: 'the slot is being moved',
  MOVED: 'another node holds the key',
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
    'unsupported command',
    'not allowed from scripts?',
    'undeclared key',
    'Lua scripting support disabled',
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

/** Whether the error counts against the shard's breaker. */
export function isOutage(error: unknown): boolean {
  return !(error instanceof ReplyError) || OUTAGE_REPLY.test(error.message)
}

export interface Fault {
  /** One or more whole sentences. */
  readonly text: string
  readonly reason: StoreError['reason']
  /** Set if it will not go away until somebody changes a setting. */
  readonly needsFixing?: boolean | undefined
}

export const outage = (text: string, needsFixing = false): Fault => ({ text, reason: 'outage', needsFixing })

function explainDenial(message: string): Fault {
  const command = /to run the '([a-z|_-]+)' command/.exec(message)?.[1]
  const what = command ? `the command ${command}` : (/\b(key|channel)s?\b/.exec(message)?.[1] ?? 'command')
  const text = `The Redis user's ACL denies ${command ? what : `a ${what} that the store needs`} (NOPERM).`
  return { text, reason: 'denied', needsFixing: true }
}

function explainReply(error: Error): Fault {
  const { message } = error
  const login = LOGIN_FAILURE.exec(message)?.[1]
  if (login !== undefined) {
    const problem = login === 'NOAUTH' ? 'needs a password' : 'refused the user name or password'
    return outage(`Redis ${problem} (${login}). Check the URL or the client's options.`, true)
  }
  if (DENIAL.test(message)) return explainDenial(message)
  const code = /^[A-Z]{3,20}(?= )/.exec(message)?.[0] ?? 'ERR'
  const detail = ADVICE[code] ?? message.match(SAFE_PHRASES)?.join(', ')
  const text = `Redis replied ${code}${detail ? `: ${detail}` : ''}.`
  if (isOutage(error)) return outage(text, code === 'DENIED')
  const reason = code === 'OOM' ? 'full' : code === 'WRONGTYPE' ? 'wrong-type' : 'refused'
  return { text, reason, needsFixing: !PASSING_REPLY.test(message) }
}

/** What went wrong, in words that are safe to show. */
export function explain(error: unknown): Fault {
  if (error instanceof SetupError) return outage(error.message, true)
  if (error instanceof ReplyError) return explainReply(error)
  const { code } = Object(error)
  if (typeof code !== 'string' || !/^[A-Z_\d]+$/.test(code)) {
    return outage('The connection to Redis was lost, or could not be made.')
  }
  if (!/CERT|SIGNATURE/.test(code)) return outage(`The connection to Redis failed (${code}).`)
  return outage(
    `The server's certificate was refused (${code}). For a private CA, set tls.ca. To accept a self-signed ` +
      'certificate unchecked, as Heroku requires, set tls.rejectUnauthorized to false.',
    true,
  )
}
