import expressSession, { type SessionData, type Store } from 'express-session'
import type { Sessions } from '../index.js'
import { callBack, type SessionStoreOptions, sessionPacker } from './session/bridge.js'

export type { SessionStoreOptions }

type Done = (error?: unknown) => void

/** It has no `touch`: `get` has already slid the idle window, which saves each request a round trip. */
class SessionStore extends expressSession.Store {
  readonly #sessions: Sessions
  readonly #pack: ReturnType<typeof sessionPacker<SessionData>>
  /** What was read from the store may be updated but never created, so no slow request undoes a logout. */
  readonly #loaded = new WeakSet<SessionData>()

  constructor(sessions: Sessions, options: SessionStoreOptions<SessionData>) {
    super()
    this.#pack = sessionPacker(sessions, options)
    this.#sessions = sessions
  }

  override createSession(...args: Parameters<Store['createSession']>) {
    const session = super.createSession(...args)
    this.#loaded.add(session)
    return session
  }

  get(id: string, callback: (error: unknown, session?: SessionData) => void): void {
    callBack(this.#sessions.get(id) as Promise<SessionData | undefined>, callback)
  }

  set(id: string, session: SessionData, callback?: Done): void {
    callBack(this.#save(id, session), callback)
  }

  destroy(id: string, callback?: Done): void {
    callBack(this.#sessions.destroy(id), callback)
  }

  async #save(id: string, session: SessionData): Promise<void> {
    const packed = this.#pack(session)
    if (!this.#loaded.has(session) && (await this.#sessions.createWithId(id, ...packed))) return
    await this.#sessions.update(id, ...packed)
  }
}

/**
 * A `store` for express-session. A session ends by the `idle` and `absolute` of `sessions`, and once it has
 * ended, what a slower request saves to it is dropped.
 */
export function sessionStore(sessions: Sessions, options: SessionStoreOptions<SessionData> = {}): Store {
  return new SessionStore(sessions, options)
}
