import expressSession, { type SessionData, type Store } from 'express-session'
import { type Sessions, UnsupportedError } from '../index.js'
import {
  type Callback,
  callBack,
  expiryOf,
  maxAgeOf,
  repeatedId,
  type SessionStoreOptions,
  sessionPacker,
  toJsonText,
} from './session/bridge.js'

export type { SessionStoreOptions }

/** When a session object was last read from the store or saved to it, and the life of its cookie then. */
interface Visit {
  readonly id: string
  readonly at: number
  readonly cookieLife: number
}

/** express-session works `originalMaxAge` out anew from two readings of the clock, so it drifts. */
const MAX_AGE_DRIFT_MS = 50
/** A touch is left out until this share of the session's window has passed since it last slid. */
const TOUCH_AFTER_SHARE = 0.01

const cookieLifeOf = (session: SessionData) => maxAgeOf(session) ?? expiryOf(session)
const differs = (life: number, other: number) => Math.abs(life - other) > MAX_AGE_DRIFT_MS

/** A cookie with a `maxAge` is renewed by each request with no save, so its stored `expires` says nothing. */
function hasExpired(session: SessionData, wasStored: boolean): boolean {
  const maxAge = maxAgeOf(session)
  return wasStored && maxAge !== undefined ? maxAge <= 0 : expiryOf(session) <= Date.now()
}

function refuse(method: string, callback: Callback<never> | undefined) {
  const why = 'sessions are stored only under hashes of their ids. To end those of one user, use destroyAll'
  return callBack(
    Promise.reject(new UnsupportedError(`sessionStore: ${method} is not supported: ${why}.`)),
    callback,
  )
}

/** Like connect-redis, it takes any id as text. */
class SessionStore extends expressSession.Store {
  readonly #sessions: Sessions
  readonly #pack: ReturnType<typeof sessionPacker<SessionData>>
  /** What has been in the store may be updated but never created, so no slow request undoes a logout. */
  readonly #visits = new WeakMap<SessionData, Visit>()

  constructor(sessions: Sessions, options: SessionStoreOptions<SessionData>) {
    super()
    this.#pack = sessionPacker(sessions, options)
    this.#sessions = sessions
  }

  override createSession(...[request, data]: Parameters<Store['createSession']>) {
    const session = super.createSession(request, data)
    const visit = this.#visits.get(data)
    if (visit) this.#visits.set(session, visit)
    return session
  }

  get(id: string, callback?: Callback<SessionData>) {
    return callBack(this.#load(String(id)), callback)
  }

  set(id: string, session: SessionData, callback?: Callback) {
    return callBack(this.#save(String(id), session), callback)
  }

  /** `get` has slid the session's window already, which saves an ordinary request a round trip. */
  override touch(id: string, session: SessionData, callback?: Callback) {
    if (!this.#isJustSlid(id, session)) return callBack(this.#renew(String(id), session), callback)
    return callback ? callback(null) : Promise.resolve()
  }

  destroy(id: string, callback?: Callback) {
    return callBack(this.#sessions.destroy(String(id)), callback)
  }

  override all(callback?: Callback<never>) {
    return refuse('all', callback)
  }

  ids(callback?: Callback<never>) {
    return refuse('ids', callback)
  }

  override length(callback?: Callback<never>) {
    return refuse('length', callback)
  }

  override clear(callback?: Callback<never>) {
    return refuse('clear', callback)
  }

  async #load(id: string): Promise<SessionData | undefined> {
    const session = (await this.#sessions.get(id)) as SessionData | undefined
    if (!session || hasExpired(session, true)) return undefined
    this.#noteVisit(id, session)
    return session
  }

  async #save(id: string, session: SessionData): Promise<void> {
    const sessions = this.#sessions
    const wasStored = this.#visits.get(session)?.id === id
    const packed = this.#pack(session)
    if (hasExpired(session, this.#visits.has(session))) {
      await sessions.destroy(id)
    } else if (wasStored) {
      await sessions.update(id, ...packed)
    } else if (!(await sessions.createWithId(id, ...packed)) && !(await sessions.update(id, ...packed))) {
      throw repeatedId()
    }
    this.#noteVisit(id, session)
  }

  /** Slides the window, and saves the cookie if it changed. Other requests' changes to the data stay. */
  async #renew(id: string, session: SessionData): Promise<void> {
    const stored = await this.#load(id)
    if (stored === undefined) return
    if (hasExpired(session, true)) {
      await this.#sessions.destroy(id)
    } else if (session?.cookie && differs(cookieLifeOf(session), cookieLifeOf(stored))) {
      await this.#sessions.update(id, toJsonText({ ...stored, cookie: session.cookie }))
    }
    if (this.#visits.has(session)) this.#noteVisit(id, session)
  }

  #isJustSlid(id: string, session: SessionData): boolean {
    const visit = this.#visits.get(session)
    if (visit?.id !== id || differs(cookieLifeOf(session), visit.cookieLife)) return false
    const { clock, idleMs } = this.#sessions
    return clock.now() - visit.at < TOUCH_AFTER_SHARE * Math.min(idleMs, cookieLifeOf(session))
  }

  #noteVisit(id: string, session: SessionData): void {
    this.#visits.set(session, { id, at: this.#sessions.clock.now(), cookieLife: cookieLifeOf(session) })
  }
}

/**
 * A `store` for express-session. A session ends with its cookie, or by the `idle` and `absolute` of `sessions`,
 * whichever is first. Once it has ended, what a slower request saves to it is dropped.
 */
export function sessionStore(sessions: Sessions, options: SessionStoreOptions<SessionData> = {}): Store {
  return new SessionStore(sessions, options)
}
