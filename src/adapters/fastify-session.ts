import type { SessionStore } from '@fastify/session'
import type { Session } from 'fastify'
import type { Sessions } from '../index.js'
import { callBack, expiryOf, repeatedId, type SessionStoreOptions, sessionPacker } from './session/bridge.js'

export type { SessionStoreOptions }

// @fastify/session keeps one id across `regenerate`, and tells the generations apart by a field. So that a
// write to an old generation fails atomically, each has its own record, and a head names the current one.
const headOf = (id: string) => `head:${id}`
const recordOf = (id: string, generation: unknown) => `data:${id}:${generation}`

function generationOf(id: string, session: Session): string {
  const { __fastifySessionMetadata } = session as { __fastifySessionMetadata?: { generation: string } }
  return __fastifySessionMetadata?.generation ?? id
}

/** The code is how @fastify/session knows to clear the cookie, and not to fail the request. */
const ended = () => Object.assign(new Error('The session has ended, or was regenerated.'), { code: 'ENOENT' })

/**
 * A `store` for @fastify/session. A session ends with its cookie, or by the `idle` and `absolute` of `sessions`,
 * whichever is first. Once it has ended or been regenerated, what a slower request saves to it is dropped.
 */
export function sessionStore(sessions: Sessions, options: SessionStoreOptions<Session> = {}): SessionStore {
  const pack = sessionPacker(sessions, options)

  async function get(id: string): Promise<Session | undefined> {
    const generation = await sessions.get(headOf(id))
    if (generation === undefined) return undefined
    const session = (await sessions.get(recordOf(id, generation))) as Session | undefined
    return session && expiryOf(session) <= Date.now() ? undefined : session
  }

  async function set(id: string, session: Session): Promise<void> {
    const generation = generationOf(id, session)
    const record = recordOf(id, generation)
    const packed = pack(session)
    const [isNew] = await Promise.all([
      sessions.createWithId(record, ...packed),
      sessions.createWithId(headOf(id), generation),
    ])
    if (isNew || (await sessions.update(record, ...packed))) return
    // Any other session may be a slow request's, which is dropped.
    if ((session as { isPersisted?(): boolean }).isPersisted?.() === false) throw repeatedId()
  }

  /** The head must last as long as the new record, whose `absolute` counts from now. */
  async function moveHead(id: string, generation: string): Promise<boolean> {
    const head = headOf(id)
    return (await Promise.all([sessions.update(head, generation), sessions.restart(head)])).every(Boolean)
  }

  async function compareAndSet(id: string, expected: string, session: Session): Promise<void> {
    const generation = generationOf(id, session)
    const record = recordOf(id, generation)
    if (generation === expected) {
      if (await sessions.update(record, ...pack(session))) return
      throw ended()
    }
    // The new record comes first, so that `destroyAll` finds one of the two. Only one rival ends the old one.
    let hasWon: boolean
    try {
      if (!(await sessions.createWithId(record, ...pack(session)))) throw repeatedId()
    } finally {
      // This may be a logout, which must hold even if there is no room for the new record.
      hasWon = await sessions.destroy(recordOf(id, expected))
    }
    if (hasWon && (await moveHead(id, generation))) return
    await sessions.destroy(record)
    throw ended()
  }

  async function destroy(id: string): Promise<void> {
    const generation = (await sessions.get(headOf(id))) ?? id
    await Promise.all([sessions.destroy(headOf(id)), sessions.destroy(recordOf(id, generation))])
  }

  return {
    get: (id, callback) => callBack(get(id), callback),
    set: (id, session, callback) => callBack(set(id, session), callback),
    compareAndSet: (id, expected, session, callback) =>
      callBack(compareAndSet(id, expected, session), callback),
    destroy: (id, callback) => callBack(destroy(id), callback),
  }
}
