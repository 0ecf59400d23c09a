// The `Backend` contract as checks that need no test framework. Each opens two caches' backends on one store.
import assert from 'node:assert/strict'
import { sleep, systemClock } from '../time/clock.js'
import type { Backend, CacheStore, Lease, Notice, Offer, Shelf, Trust, Verdict } from './backend.js'
import { clearTag, keyTag } from './tags.js'

/** One rule of the `Backend` contract. `run` rejects if the store breaks it, and leaves the store open. */
export interface BackendCheck {
  readonly name: string
  run(store: CacheStore): Promise<void>
}

const KEY = 'key'
const TAG = 'tag'
const LIFE_MS = 60_000
const PATIENCE_MS = 10_000

/** What one cache has of a store. */
interface Side {
  readonly backend: Backend
  readonly shelf: Shelf
  readonly notices: Notice[]
}

function openSide(store: CacheStore, namespace: string): Side {
  const notices: Notice[] = []
  const backend = store.openBackend({
    namespace,
    clock: systemClock,
    afterFailover: 'drop',
    commitWindowMs: LIFE_MS,
    keepsCopies: true,
    overviews: () => [],
    notify: (notice) => void notices.push(notice),
    warn() {},
    relay: () => false,
    inBackground() {},
  })
  return { backend, shelf: shelfOf(backend, 'rows', ''), notices }
}

function shelfOf(backend: Backend, name: string, version: string): Shelf {
  const times = { lifeMs: LIFE_MS, holdMs: LIFE_MS, windowMs: LIFE_MS, commitWindowMs: LIFE_MS }
  return backend.openShelf({ name, version, isStrong: false, ...times, foundBadEntry() {} })
}

function offerFrom({ backend }: Side): Offer {
  const since = systemClock.now()
  const times = {
    since,
    inheritedMs: 0,
    expiresAt: since + LIFE_MS,
    usefulUntil: since + LIFE_MS,
    boundUntil: Infinity,
    endsAt: Infinity,
  }
  const text = backend.storesValues ? 'a value\n' : undefined
  return { text, ...times, leadMs: 5, windowMs: LIFE_MS, isStale: false, tags: [TAG], note: 'a note' }
}

async function leaseFrom({ shelf }: Side): Promise<Lease> {
  let claim = await shelf.claim(KEY, 0, 0)
  if (claim.kind === 'stored') {
    const peek = await shelf.peek(KEY)
    assert(peek.kind === 'missing', 'The key should have no value.')
    claim = await shelf.claim(KEY, peek.id, 0)
  }
  assert(claim.kind === 'lease', `The claim should give a lease, and gave '${claim.kind}'.`)
  return claim
}

function receiptIn(verdict: Verdict) {
  assert(typeof verdict === 'object', `The value should be accepted, and was '${verdict}'.`)
  return verdict
}

const load = async (side: Side) => receiptIn(await side.shelf.commit(await leaseFrom(side), offerFrom(side)))

async function untilConfirmed(trust: Trust, time: number): Promise<void> {
  while (trust.confirmedAt <= time && trust.confirmedAt > -Infinity) {
    assert(systemClock.now() < time + PATIENCE_MS, 'renew should move confirmedAt on.')
    trust.renew(0)
    await sleep(systemClock, 5)
  }
}

function check(name: string, body: (a: Side, b: Side) => Promise<void>): BackendCheck {
  return {
    name,
    async run(store) {
      const namespace = `check-${crypto.randomUUID()}`
      const [a, b] = [openSide(store, namespace), openSide(store, namespace)]
      await body(a, b).finally(() => Promise.all([a.backend.close(), b.backend.close()]))
    },
  }
}

const KEY_NOTICE: Notice = { type: 'key', resource: 'rows', key: KEY }
const INVALIDATIONS: [name: string, notice: Notice, invalidate: (side: Side) => unknown][] = [
  ['invalidate', KEY_NOTICE, ({ shelf }) => shelf.invalidate(KEY)],
  [
    'invalidate by another version',
    KEY_NOTICE,
    ({ backend }) => shelfOf(backend, 'rows', '2').invalidate(KEY),
  ],
  ['a lifted fence', KEY_NOTICE, ({ shelf }) => raiseAndLift(shelf)],
  ['clear', { type: 'clear', resource: 'rows' }, ({ shelf }) => shelf.clear()],
  ['invalidateTag', { type: 'tag', tag: TAG }, ({ backend }) => backend.invalidateTag(TAG, 'pending')],
]

async function raiseAndLift(shelf: Shelf): Promise<void> {
  const fence = shelf.fence(KEY, 'write')
  await fence.raised
  await fence.lift()
}

/** The rules that every store must keep. Those about stored values apply only if `storesValues` is true. */
export const backendChecks: readonly BackendCheck[] = [
  check(
    "a ledger's page is replaced only by its last reader, and its drops reach every host",
    async (a, b) => {
      const ledger = a.backend.openLedger?.('feed')
      if (ledger === undefined) return
      const { trust } = await load(a)
      const drops = {
        keys: [{ resource: 'rows', version: '', commitWindowMs: LIFE_MS, lagMs: 0, keys: [KEY] }],
        tags: new Set<string>(),
      }
      for (const page of await ledger.read(true)) {
        const until: number = ledger.timeIn(page) + LIFE_MS
        const written = await ledger.write(page, 'a text', until, drops)
        const last = written && (await ledger.write(written, 'a text', until))
        assert(last && last.id > page.id && last.text === 'a text', 'The page should be replaced.')
        assert.equal(await ledger.write(page, 'a late text', until), undefined)
      }
      assert.equal((await b.shelf.peek(KEY)).kind, 'missing')
      assert.equal(trust && ledger.heardBy(trust)?.text, 'a text')
      assert.deepEqual(a.notices, [KEY_NOTICE])
    },
  ),
  check('a committed value comes back whole, no younger, and only for its own resource', async (a, b) => {
    const lease = await leaseFrom(a)
    const offer = offerFrom(a)
    receiptIn(await a.shelf.commit(lease, offer))
    assert.equal((await shelfOf(b.backend, 'others', '').peek(KEY)).kind, 'missing')
    const found = await b.shelf.peek(KEY)
    if (!a.backend.storesValues) return assert.equal(found.kind, 'missing')
    assert(found.kind === 'found', 'The value should be found.')
    for (const field of ['text', 'tags', 'note', 'leadMs', 'windowMs'] as const)
      assert.deepEqual(found[field], offer[field])
    assert(
      found.since <= offer.since + 1 && found.expiresAt <= offer.expiresAt + 1,
      'It should be no younger.',
    )
    assert.equal((await b.shelf.claim(KEY, 0, 0)).kind, 'stored')
    assert.equal((await b.shelf.claim(KEY, found.id, 0)).kind, 'lease')
  }),

  check('a lease keeps others waiting, until it is refused or abandoned', async (a, b) => {
    await a.shelf.abandon(await leaseFrom(a), true)
    await leaseFrom(b)
    const claim = await a.shelf.claim(KEY, 0, 0)
    if (!a.backend.storesValues) return assert.equal(claim.kind, 'lease')
    assert(claim.kind === 'busy', 'A second claim should be told to wait.')
    assert.equal((await a.shelf.claim(KEY, 0, claim.id)).kind, 'lease')
  }),

  check('a key takes no lease and no value until its last fence is lifted', async (a, b) => {
    const fences = [a.shelf.fence(KEY, 'writeThrough'), a.shelf.fence(KEY, 'writeThrough')]
    const leases = await Promise.all(fences.map(({ raised }) => raised))
    assert.deepEqual([leases[0]?.kind, leases[1]], ['lease', undefined])
    for (const fence of fences) {
      assert.equal((await b.shelf.claim(KEY, 0, 0)).kind, 'fenced')
      assert.equal(await b.shelf.set(KEY, offerFrom(b)), 'void')
      await fence.lift()
    }
    await load(b)
  }),

  check(
    'a committed transaction counts as earlier by the commit window, but hides no pending change',
    async (a, b) => {
      const transact = async () => {
        const fence = b.shelf.fence(KEY, 'transaction')
        await Promise.all([fence.raised, b.backend.invalidateTag(TAG, 'open')])
        await Promise.all([fence.lift(), b.backend.invalidateTag(TAG, 'committed')])
        return (await load(a)).changedAt
      }
      assert((await transact()) < systemClock.now() - LIFE_MS / 2, 'No commit window should follow.')
      for (const invalidate of [
        () => a.shelf.invalidate(KEY),
        () => a.backend.invalidateTag(TAG, 'pending'),
      ]) {
        const before = systemClock.now()
        await invalidate()
        assert((await transact()) >= before - 2, 'The pending change should keep its window.')
      }
    },
  ),

  check('once dependants are expected, an invalidation also invalidates their tags', async (a, b) => {
    assert.equal(await a.shelf.expectDependants(LIFE_MS), true)
    await b.shelf.invalidate(KEY)
    await b.shelf.clear()
    const tags = new Set(b.notices.map((notice) => notice.type === 'tag' && notice.tag))
    assert.deepEqual(tags, new Set([keyTag('rows', KEY), clearTag('rows')]))
  }),

  ...INVALIDATIONS.flatMap(([name, notice, invalidate]) => [
    check(`${name} drops the value, and the next load learns when`, async (a, b) => {
      await load(a)
      const before = systemClock.now()
      await invalidate(b)
      assert.equal((await a.shelf.peek(KEY)).kind, 'missing')
      const { changedAt } = await load(a)
      // A time from another machine is only as exact as the round trip that brought it.
      const errorMs = systemClock.now() - before + 5
      assert(changedAt >= before - errorMs, 'changedAt should tell of the change.')
    }),

    check(`${name} voids a running load`, async (a, b) => {
      const [lease, offer] = [await leaseFrom(a), offerFrom(a)]
      await invalidate(b)
      const verdict = await a.shelf.commit(lease, offer)
      assert(verdict === 'void' || a.notices.length > 0, 'The commit should be void, or follow a notice.')
      assert.equal((await b.shelf.peek(KEY)).kind, 'missing')
    }),

    check(`${name} reaches other caches before their trust passes it`, async (a, b) => {
      const { trust } = await load(a)
      await invalidate(b)
      if (trust) await untilConfirmed(trust, systemClock.now())
      if (trust && trust.confirmedAt > -Infinity) assert.deepEqual(a.notices[0], notice)
      assert.deepEqual(b.notices, [])
    }),
  ]),
]
