import { MAX_TABLE_ENTRIES } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import { liveShare } from '../live-share.js'
import { bytesOfRow, heapFull, LiveTable, type MemorySettings } from '../live-table.js'
import {
  type Lifetimes,
  LOGOUT_GROWTH_BYTES,
  MAX_AGE_PREFIX,
  markMs,
  NOBODY,
  type SessionRecords,
  type SessionWrite,
} from './records.js'

interface Session {
  readonly data: string
  readonly owner: string
  readonly deadline: number
}

interface OwnerIndex {
  readonly ids: Set<string>
  /** Ids that have expired are dropped when there are this many, which keeps the cost per session constant. */
  pruneAtSize: number
}

/** The record around the data, and the owner's index and the mark that a session may have. */
const SESSION_BYTES = 640

const bytesOf = (id: unknown, data: string) => SESSION_BYTES + bytesOfRow(id, data)

function maxAgeIn(data: string): number {
  if (!data.startsWith(MAX_AGE_PREFIX)) return Infinity
  return Number(/^[1-9]\d*(?=[,}])/.exec(data.slice(MAX_AGE_PREFIX.length))?.[0] ?? Infinity)
}

/** Many applications log out by saving the session without its user. */
function mayBeLogout(old: Session, { data, owner }: Session): boolean {
  return data.length <= old.data.length + LOGOUT_GROWTH_BYTES || (old.owner !== NOBODY && owner !== old.owner)
}

export class SessionTables {
  readonly sessions: LiveTable<Session>
  readonly usedIds: LiveTable<true>
  readonly owners: LiveTable<OwnerIndex>

  constructor(settings: MemorySettings) {
    this.sessions = new LiveTable<Session>(settings, ({ key, value }) => bytesOf(key, value.data))
    this.usedIds = new LiveTable(settings)
    // An index expires with its sessions, so their cap bounds it; it must never refuse one of them.
    this.owners = new LiveTable({ ...settings, maxEntries: MAX_TABLE_ENTRIES })
  }
}

export class MemorySessions implements SessionRecords {
  private readonly clock: Clock

  constructor(
    private readonly tables: SessionTables,
    private readonly lifetimes: Lifetimes,
  ) {
    this.clock = tables.sessions.settings.clock
  }

  async create({ id, data, owner = NOBODY }: SessionWrite, isForeign: boolean): Promise<boolean> {
    const { usedIds } = this.tables
    const now = this.clock.now()
    if (isForeign && usedIds.get(id, now)) return false
    if (!liveShare.take(bytesOf(id, data))) throw heapFull(this.tables.sessions.settings)
    const session = { data, owner, deadline: now + this.lifetimes.absoluteMs }
    this.keep(id, session, now)
    try {
      if (isForeign) usedIds.put(id, true, now, now + markMs(this.lifetimes))
    } catch (error) {
      this.remove(id, now)
      throw error
    }
    return true
  }

  async get(id: string): Promise<string | undefined> {
    return this.slide(id)?.data
  }

  async touch(id: string): Promise<boolean> {
    return this.slide(id) !== undefined
  }

  async update({ id, data, owner }: SessionWrite): Promise<boolean> {
    const now = this.clock.now()
    const { sessions } = this.tables
    const old = sessions.get(id, now)
    if (old === undefined) return false
    const session = { data, owner: owner ?? old.owner, deadline: old.deadline }
    const hasRoom = liveShare.take(bytesOf(id, data) - bytesOf(id, old.data))
    if (!hasRoom && !mayBeLogout(old, session)) throw heapFull(sessions.settings)
    this.remove(id, now)
    this.keep(id, session, now)
    return true
  }

  async restart(id: string): Promise<boolean> {
    const now = this.clock.now()
    const session = this.remove(id, now)
    if (session === undefined) return false
    this.keep(id, { ...session, deadline: now + this.lifetimes.absoluteMs }, now)
    this.tables.usedIds.set(id, true, now, now + markMs(this.lifetimes))
    return true
  }

  canRotate(): boolean {
    return true
  }

  async rotate(id: string, newId: string): Promise<boolean> {
    const now = this.clock.now()
    const session = this.remove(id, now)
    if (session) this.keep(newId, session, now)
    return session !== undefined
  }

  async destroy(id: string, isForeign: boolean): Promise<boolean> {
    const now = this.clock.now()
    // A full table must not fail a logout. If the session exists, it has its mark already.
    if (isForeign) this.tables.usedIds.set(id, true, now, now + markMs(this.lifetimes))
    return this.remove(id, now) !== undefined
  }

  async destroyAll(owner: string): Promise<number> {
    const now = this.clock.now()
    const ids = [...(this.tables.owners.get(owner, now)?.ids ?? [])]
    this.tables.owners.delete(owner)
    return ids.filter((id) => this.remove(id, now) !== undefined).length
  }

  private slide(id: string): Session | undefined {
    const now = this.clock.now()
    const session = this.tables.sessions.get(id, now)
    if (session) this.keep(id, session, now)
    return session
  }

  /** Stores the session for another idle window, and keeps its owner's index for as long. */
  private keep(id: string, session: Session, now: number): void {
    const { sessions, owners } = this.tables
    const windowMs = Math.min(this.lifetimes.idleMs, maxAgeIn(session.data))
    const expiresAt = Math.min(now + windowMs, session.deadline)
    sessions.put(id, session, now, expiresAt)
    if (session.owner === NOBODY) return

    const index = owners.get(session.owner, now)
    if (index === undefined) {
      owners.put(session.owner, { ids: new Set([id]), pruneAtSize: 8 }, now, expiresAt)
      return
    }
    if (expiresAt > (owners.row(session.owner)?.expiresAt ?? 0))
      owners.put(session.owner, index, now, expiresAt)
    if (index.ids.add(id).size < index.pruneAtSize) return
    for (const other of index.ids) if (!sessions.get(other, now)) index.ids.delete(other)
    index.pruneAtSize = 2 * index.ids.size
  }

  private remove(id: string, now: number): Session | undefined {
    const { sessions, owners } = this.tables
    const session = sessions.get(id, now)
    if (session === undefined) return undefined
    sessions.delete(id)
    const ids = owners.get(session.owner, now)?.ids
    if (ids?.delete(id) && ids.size === 0) owners.delete(session.owner)
    return session
  }
}
