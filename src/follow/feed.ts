// The contract between the cache and a source that can say what has changed. docs/postgres.md has an example.
import { ClosedError, OptionError } from '../errors.js'
import { checkFunction, checkName, checkOptionNames, describe } from '../options.js'
import { type Duration, parseLifetime } from '../time/duration.js'

/** A column of a table, or without `column`, the whole table. Names are as `rows` and `table` were given them. */
export interface FeedTarget {
  readonly table: string
  readonly column?: string | undefined
}

/**
 * Some row whose `column` held `value`, before or after, was inserted, updated or deleted. With only a table, any
 * of its rows may have changed. With a column and no value, only rows that no value finds have, as with NULL.
 */
export interface FeedChange extends FeedTarget {
  readonly value?: string | undefined
}

/** Changes of the target may have gone unseen since the cursor. Without a column, that holds for all of them. */
export interface FeedGap extends FeedTarget {
  /** `'uncovered'` lasts until somebody mends it. After a `'reset'`, the feed sees everything again. */
  readonly reason: 'uncovered' | 'reset'
  /** The cause and the fix, as a sentence that holds no row's data. */
  readonly message: string
}

/** What a followed column can hold, in words that only the feed's own `canHold` reads. */
export interface FeedType extends FeedTarget {
  readonly type: string
}

/** The answer to "what changed since this cursor?". */
export interface FeedReport {
  /** Names the data. Processes that get the same name share one stream of polls, so two databases need two. */
  readonly source: string
  /** Where the next poll starts. It is stored, and any process may use it, even more than once. */
  readonly cursor: string
  /** With `gaps`, it must account for every change of the targets that was committed before the call. */
  readonly changes: readonly FeedChange[]
  readonly gaps?: readonly FeedGap[] | undefined
  readonly types?: readonly FeedType[] | undefined
  /** If a change that a loader may have seen has been rolled back: the `askedAt` of a call from before it was made. */
  readonly rolledBackSince?: number | undefined
}

/** A source of changes. `createFeed` makes it ready for `follows`. */
export interface Feed {
  /** Without a cursor it need report no changes. It rejects where it cannot answer. `askedAt` is the store's time. */
  changesSince(
    cursor: string | undefined,
    targets: readonly FeedTarget[],
    askedAt: number,
  ): FeedReport | PromiseLike<FeedReport>
  /** Gives one spelling to all texts that may stand for one value, as `'042'` and `'42'`. Joining too many costs only loads. */
  spell?(value: string): string
  /** If not, the loader must have found its row by some other value, and the entry gets no proof. */
  canHold?(type: string, value: string): boolean
}

/** What a column can be compared with. */
export type ColumnValue = string | number | bigint | boolean

/** What a resource follows. */
export interface Follow<Key = never, Value = never> extends FeedTarget {
  /** @internal */
  readonly feed: OpenFeed
  /** The column's value for an entry, or several. An entry that gets `null` or `undefined` has no proof. */
  readonly pick:
    | ((key: Key, value: Value) => ColumnValue | readonly ColumnValue[] | null | undefined)
    | undefined
}

/** Why there is no proof. */
export type NoProofReason =
  /** Nothing that follows the feed has been read lately, so it is not polled. */
  | 'idle'
  /** A poll failed, or is overdue. */
  | 'feed-failed'
  | 'stalled'
  /** Redis is away or full. */
  | 'store-failed'
  | FeedGap['reason']
  /** `verify` found a value that the feed had wrongly proved. */
  | 'mismatch'
  | 'closed'

/** How well a feed is doing. */
export interface FeedStatus {
  /** How long ago the data was last proved unchanged. Undefined while there is no proof. */
  readonly proofAgeMs: number | undefined
  readonly reason: NoProofReason | undefined
  readonly message: string | undefined
}

/** The options of `createFeed`. */
export interface FeedOptions {
  /** How often the source is polled, while something that follows it is being read. Default: `'100ms'`. */
  every?: Duration | undefined
}

/** A feed that resources can follow. */
export interface FeedHandle {
  /** The rows whose column equals the key, or what `pick` gives. A change drops the entry at once. */
  // biome-ignore lint/suspicious/noExplicitAny: the resource's types would be inferred from its first overload, and so be wrong
  rows<Key = any, Value = any>(
    table: string,
    column: string,
    pick?: Follow<Key, Value>['pick'],
  ): NoInfer<Follow<Key, Value>>
  /** Any row. A change only ends the proof, so a busy table costs no more loads than a plain TTL. */
  table(table: string): Follow<unknown, unknown>
  /** Resolves when every earlier commit has been applied as an invalidation. */
  sync(): Promise<void>
  /** The age of the proof, or why there is none. With several resources, it tells of the worst off. */
  status(): FeedStatus
  /** Stops polling. The resources that follow the feed go on with a TTL of their budget. */
  close(): Promise<void>
}

/** @internal One cache's use of a feed. */
export interface FeedUser {
  sync(): Promise<void>
  statuses(): FeedStatus[]
  close(): Promise<void>
}

/** @internal What the caches see of a handle. */
export interface OpenFeed {
  /** Tells this process's feeds apart. */
  readonly id: string
  readonly source: Feed
  readonly everyMs: number
  readonly users: Set<FeedUser>
  isClosed: boolean
}

/** @internal */
export const noProof = (reason: NoProofReason, message: string): FeedStatus => ({
  proofAgeMs: undefined,
  reason,
  message,
})

/** @internal */
export const IDLE = noProof(
  'idle',
  'Nothing that follows the feed has been read lately, so it is not polled.',
)
/** @internal */
export const CLOSED = noProof('closed', 'The feed is closed.')

/** A fault counts for more than any age, and a resource that nobody reads for less. */
const severity = ({ proofAgeMs, reason }: FeedStatus) =>
  proofAgeMs ?? (reason === 'idle' ? -1 : Number.MAX_VALUE)

/** @internal */
export const worstOf = (statuses: FeedStatus[]) =>
  statuses.reduce((worst, each) => (severity(each) > severity(worst) ? each : worst), IDLE)

/** Makes a source of changes ready for `follows`. Nothing is polled until something that follows it is read. */
export function createFeed(source: Feed, options: FeedOptions = {}): FeedHandle {
  if (typeof source?.changesSince !== 'function') {
    throw new OptionError(
      `createFeed: expected an object with a changesSince method, got ${describe(source)}.`,
    )
  }
  checkOptionNames('feed', options, ['every'])
  const everyMs = parseLifetime('feed: every', options.every ?? '100ms')
  const feed: OpenFeed = { id: crypto.randomUUID(), source, everyMs, users: new Set(), isClosed: false }
  return {
    rows: (table, column, pick) => ({
      feed,
      table: checkName('feed.rows: the table', table),
      column: checkName('feed.rows: the column', column),
      pick: pick === undefined ? undefined : checkFunction('feed.rows: the third argument', pick),
    }),
    table: (table) => ({ feed, table: checkName('feed.table: the table', table), pick: undefined }),
    async sync() {
      if (feed.isClosed) throw new ClosedError('The feed is closed.')
      await Promise.all([...feed.users].map((user) => user.sync()))
    },
    status: () => (feed.isClosed ? CLOSED : worstOf([...feed.users].flatMap((user) => user.statuses()))),
    async close() {
      feed.isClosed = true
      await Promise.all([...feed.users].map((user) => user.close()))
    },
  }
}
