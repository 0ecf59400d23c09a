import { MAX_TABLE_ENTRIES } from '../../memory/table.js'
import { liveShare } from '../live-share.js'
import { bytesOfRow, heapFull, LiveTable, type MemorySettings, storeFull } from '../live-table.js'
import {
  type Lifetimes,
  LOGOUT_GROWTH_BYTES,
  MAX_AGE_PREFIX,
  markMs,
  NOBODY,
  type SessionRecords,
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

export function sessionTables(settings: MemorySettings) {
  return {
    sessions: new LiveTable<Session>(settings, ({ key, value }) => bytesOf(key, value.data)),
    usedIds: new LiveTable<true>(settings),
    // An index expires with its sessions, so their cap bounds it; it must never refuse one of them.
    owners: new LiveTable<OwnerIndex>({ ...settings, maxEntries: MAX_TABLE_ENTRIES }),
  }
}

export function memorySessions(
  tables: ReturnType<typeof sessionTables>,
  lifetimes: Lifetimes,
): SessionRecords {
  const { sessions, usedIds, owners } = tables
  const { clock } = sessions.settings

  /** Stores the session for another idle window, and keeps its owner's index for as long. */
  function keep(id: string, session: Session, now: number): void {
    const windowMs = Math.min(lifetimes.idleMs, maxAgeIn(session.data))
    const expiresAt = Math.min(now + windowMs, session.deadline)
    sessions.put(id, session, now, expiresAt)
    if (session.owner === NOBODY) return

    const index = owners.get(session.owner, now) ?? { ids: new Set(), pruneAtSize: 8 }
    owners.prolong(session.owner, index, now, expiresAt)
    if (index.ids.add(id).size < index.pruneAtSize) return
    for (const other of index.ids) if (!sessions.get(other, now)) index.ids.delete(other)
    index.pruneAtSize = 2 * index.ids.size
  }

  function remove(id: string, now: number): Session | undefined {
    const session = sessions.get(id, now)
    if (session === undefined) return undefined
    sessions.delete(id)
    const ids = owners.get(session.owner, now)?.ids
    if (ids?.delete(id) && ids.size === 0) owners.delete(session.owner)
    return session
  }

  function slide(id: string): Session | undefined {
    const now = clock.now()
    const session = sessions.get(id, now)
    if (session) keep(id, session, now)
    return session
  }

  /** False if the table is full. A session that exists has its mark already, so there is room for that. */
  const mark = (id: string, now: number) => usedIds.set(id, true, now, now + markMs(lifetimes))

  return {
    async create({ id, data, owner = NOBODY }, isForeign) {
      const now = clock.now()
      if (isForeign && usedIds.get(id, now)) return false
      if (!liveShare.take(bytesOf(id, data))) throw heapFull(sessions.settings)
      keep(id, { data, owner, deadline: now + lifetimes.absoluteMs }, now)
      if (!isForeign || mark(id, now)) return true
      remove(id, now)
      throw storeFull(usedIds.settings, 'entries')
    },
    get: async (id) => slide(id)?.data,
    touch: async (id) => slide(id) !== undefined,
    async update({ id, data, owner }) {
      const now = clock.now()
      const old = sessions.get(id, now)
      if (old === undefined) return false
      const session = { data, owner: owner ?? old.owner, deadline: old.deadline }
      const hasRoom = liveShare.take(bytesOf(id, data) - bytesOf(id, old.data))
      if (!hasRoom && !mayBeLogout(old, session)) throw heapFull(sessions.settings)
      remove(id, now)
      keep(id, session, now)
      return true
    },
    async restart(id) {
      const now = clock.now()
      const session = remove(id, now)
      if (session === undefined) return false
      keep(id, { ...session, deadline: now + lifetimes.absoluteMs }, now)
      mark(id, now)
      return true
    },
    canRotate: () => true,
    async rotate(id, newId) {
      const now = clock.now()
      const session = remove(id, now)
      if (session) keep(newId, session, now)
      return session !== undefined
    },
    async destroy(id, isForeign) {
      const now = clock.now()
      // A full table must not fail a logout.
      if (isForeign) mark(id, now)
      return remove(id, now) !== undefined
    },
    async destroyAll(owner) {
      const now = clock.now()
      const ids = [...(owners.get(owner, now)?.ids ?? [])]
      owners.delete(owner)
      return ids.filter((id) => remove(id, now) !== undefined).length
    },
  }
}
