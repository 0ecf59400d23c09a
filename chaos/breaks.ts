/** An edit that disables one mechanism of the library. */
export interface Break {
  readonly name: string
  /** The checker's rule that must notice. */
  readonly rule: string
  /** Where to run, if not on a single server. */
  readonly topology?: string
  readonly file: string
  readonly find: string
  readonly replace: string
}

export const BREAKS: readonly Break[] = [
  {
    name: 'Lease checking',
    rule: 'invalidation',
    file: 'src/backends/redis/lua/operations.ts',
    find: 'local hold = holdOfLease(key, leaseEpoch, id)',
    replace: 'local hold = holdOfLease(key, leaseEpoch, id) or { last = id }',
  },
  {
    name: 'Age from load start',
    rule: 'bound',
    file: 'src/cache/snapshots.ts',
    find: '(kept, arg, origin.since)',
    replace: '(kept, arg, now)',
  },
  {
    name: 'Near-copy trust',
    rule: 'invalidation',
    file: 'src/cache/local/copies.ts',
    find: 'unconfirmedMs >= trustMs',
    replace: 'false',
  },
  {
    name: 'Write fencing',
    rule: 'strong',
    file: 'src/backends/redis/lua/operations.ts',
    find: 'if isFenced(key) or (isStrong and now < fencedUntil) then',
    replace: 'if false then',
  },
  {
    name: 'Dependency marks',
    rule: 'dependency',
    file: 'src/backends/redis/dependants.ts',
    find: "await this.namespace.everywhere(NO_SUBJECT, markStep(tag, 'committed', 0))",
    replace: '',
  },
  {
    name: 'Commit window',
    rule: 'window',
    file: 'src/cache/snapshot.ts',
    find: 'this.windowMs === 0 || startedAt >= windowEnd',
    replace: 'true',
  },
  {
    name: 'Storing in a transaction',
    rule: 'transaction',
    file: 'src/cache/write/writer.ts',
    find: ' && scopes.current()?.transaction === undefined',
    replace: '',
  },
  {
    name: 'Feed coverage',
    rule: 'following',
    topology: 'postgres',
    file: 'src/postgres/report.ts',
    find: 'status: reply.targets[i] as TargetStatus',
    replace: "status: { ...reply.targets[i], problem: null, fingerprint: '' }",
  },
  {
    name: 'Feed proof with its invalidations',
    rule: 'following',
    topology: 'postgres',
    file: 'src/follow/poller.ts',
    find: 'await write(ledger, page, before, drops)',
    replace:
      'await write(ledger, page, after).then((proved) => proved && write(ledger, proved, after, drops))',
  },
]

/** Throws unless the text to break is there exactly once, so that a refactoring cannot void the proof. */
export function applyBreak({ name, file, find, replace }: Break, source: string): string {
  const parts = source.split(find)
  if (parts.length === 2) return parts.join(replace)
  throw new Error(
    `${name}: ${file} has "${find}" ${parts.length - 1} times, not once. Update chaos/breaks.ts.`,
  )
}
