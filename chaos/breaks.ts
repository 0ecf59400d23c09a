/** An edit that disables one mechanism of the library, at the one place that all its uses go through. */
export interface Break {
  readonly name: string
  /** The checker's rule that must notice. */
  readonly rule: string
  /** Where to run, if not on a single server. */
  readonly topology?: string
  /** Is in the names of the faults that show it, if only a few do. */
  readonly fault?: string
  readonly file: string
  readonly find: string
  readonly replace: string
}

export const BREAKS: readonly Break[] = [
  {
    name: 'Lease checking',
    rule: 'invalidation',
    file: 'src/backends/redis/lua/operations.ts',
    find: 'hold.last and hold.first <= id and id <= hold.last and leaseEpoch',
    replace: 'leaseEpoch',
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
    find: '(fences or bypasses[resource])',
    replace: 'false',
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
    name: 'Server identity',
    rule: 'invalidation',
    fault: 'snapshot',
    file: 'src/backends/redis/lua/state.ts',
    find: 'server ~= storedServer',
    replace: 'false',
  },
  {
    name: "Steps of the server's clock",
    rule: 'bound',
    fault: 'back',
    file: 'src/backends/redis/limits.ts',
    find: 'CLOCK_TOLERANCE_MS = 20',
    replace: 'CLOCK_TOLERANCE_MS = 20_000',
  },
  {
    name: 'Lease renewal',
    rule: 'one-load',
    fault: 'slow loader',
    file: 'src/backends/redis/limits.ts',
    find: 'RENEW_EVERY_MS = 450',
    replace: 'RENEW_EVERY_MS = 450_000',
  },
  {
    name: 'Tags that a deploy adds',
    rule: 'invalidation',
    fault: 'slow loader',
    file: 'src/cache/snapshots.ts',
    find: 'this.settings.tags?.(arg, value) ?? []',
    replace: '[]',
  },
  {
    name: "Leaving the callers' contexts",
    rule: 'context',
    file: 'src/no-context.ts',
    find: 'resource.runInAsyncScope(work)',
    replace: 'work()',
  },
  {
    name: 'Read-only dates, maps and sets',
    rule: 'isolation',
    file: 'src/values/read-only.ts',
    find: 'changes.test(name)',
    replace: 'false',
  },
  {
    name: 'Share of the heap',
    rule: 'memory',
    fault: 'flood',
    file: 'src/cache/local/heap-share.ts',
    find: 'heapLimitBytes / 4',
    replace: 'heapLimitBytes',
  },
  {
    name: 'Limit of tag marks',
    rule: 'memory',
    fault: 'flood',
    file: 'src/backends/redis/limits.ts',
    find: 'MAX_MARKS = 50_000',
    replace: 'MAX_MARKS = 50_000_000',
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
    name: 'Feed rollbacks',
    rule: 'following',
    topology: 'postgres',
    file: 'src/follow/poller.ts',
    find: 'rolledBackSince !== undefined',
    replace: 'false',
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

/**
 * Gives the broken file. Throws unless the text to break is there and nowhere else in the source, so that a
 * refactoring or a second copy cannot void the proof.
 */
export function applyBreak(
  { name, file, find, replace }: Break,
  sources: ReadonlyMap<string, string>,
): string {
  const places = [...sources].flatMap(([path, source]) =>
    source
      .split(find)
      .slice(1)
      .map(() => path),
  )
  if (places.join() === file) return (sources.get(file) as string).split(find).join(replace)
  throw new Error(
    `${name}: "${find}" is in [${places}], and not just once in ${file}. Update chaos/breaks.ts.`,
  )
}
