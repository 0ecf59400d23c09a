/** An edit that disables one mechanism of the library. */
export interface Break {
  readonly name: string
  /** The checker's rule that must notice. */
  readonly rule: string
  readonly file: string
  readonly find: string
  readonly replace: string
}

export const BREAKS: readonly Break[] = [
  {
    name: 'Lease checking',
    rule: 'invalidation',
    file: 'src/cache/redis/lua-verbs.ts',
    find: 'local lease = takeLine(lines, LEASE .. token)',
    replace: String.raw`local lease = takeLine(lines, LEASE .. token) or (offer and { rest = match(offer, '%w+\t%d+\t%d+', #BEFORE_VALUE + 15) })`,
  },
  {
    name: 'Age from load start',
    rule: 'bound',
    file: 'src/cache/snapshots.ts',
    find: 'new Snapshot(value, provenance.since)',
    replace: 'new Snapshot(value, now)',
  },
  {
    name: 'Near-copy trust',
    rule: 'invalidation',
    file: 'src/cache/entries.ts',
    find: 'now < details.trust.until',
    replace: 'true',
  },
  {
    name: 'Write fencing',
    rule: 'strong',
    file: 'src/cache/redis/lua-verbs.ts',
    find: "if hasFence(lines) then return 'F' end",
    replace: '',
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
