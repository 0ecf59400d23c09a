import * as v from 'valibot'
import { describe, suggest } from '../options.js'
import { EVICTION_POLICIES } from './eviction-policies.js'

const about = <Schema extends v.GenericSchema>(description: string, schema: Schema) =>
  v.pipe(v.optional(schema), v.description(description))

const got = ({ input }: { input: unknown }) => (input === null ? 'it is empty' : `got ${describe(input)}`)
const mustBe = (what: string) => (issue: { input: unknown }) => `must be ${what}, but ${got(issue)}.`

function fields<Entries extends v.ObjectEntries>(entries: Entries) {
  return v.strictObject(entries, (issue) =>
    issue.expected === 'never'
      ? `is unknown. ${suggest(String(issue.input), Object.keys(entries))}`
      : mustBe('indented lines of "name: value"')(issue),
  )
}

const amount = v.optional(v.pipe(v.number(), v.minValue(0)))
const count = v.pipe(v.number(), v.integer(), v.minValue(1))
const share = v.pipe(v.string(), v.regex(/^(\d+(\.\d+)?|\.\d+) ?%$/))
const duration = v.union([
  v.pipe(v.string(), v.regex(/^ *((\d+(\.\d+)?|\.\d+) *[a-zA-Z]+ *)+$/), v.examples(['90s', '1h30m'])),
  v.strictObject({
    weeks: amount,
    days: amount,
    hours: amount,
    minutes: amount,
    seconds: amount,
    milliseconds: amount,
  }),
])

const pattern = v.pipe(
  v.string(mustBe('a pattern in quotes, like "user:*"')),
  v.nonEmpty(mustBe('a pattern')),
)
const patterns = v.array(pattern, mustBe('a list, like ["user:*"]'))

const shared = {
  maxStaleness: about('How old an answer may be, such as 60s.', duration),
  lag: about('How far the source trails the truth. It comes off maxStaleness.', duration),
  consistency: about(
    'strong where a stale read is a correctness, financial or safety failure.',
    v.picklist(['bounded', 'strong']),
  ),
  ttl: about(
    'A lifetime shorter than the budget, or a strategy that picks one per key.',
    v.union([
      duration,
      v.strictObject({ strategy: v.literal('heat'), base: duration, perHit: duration }),
      v.strictObject({
        strategy: v.literal('learned'),
        targetStaleRatio: v.optional(share),
        changesEvery: v.optional(duration),
      }),
    ]),
  ),
  jitter: about(
    'How expiries are spread. It only ever shortens a TTL.',
    v.union([v.picklist(['level', 'off']), share]),
  ),
  refreshAhead: about('Whether a read shortly before the expiry reloads in the background.', v.boolean()),
  staleIfError: about('How far past the budget a value may be served while loads fail.', duration),
  version: about('Versions keep separate values, for rolling deploys.', v.union([v.string(), v.number()])),
  maxEntries: about('The most entries kept in process.', count),
  maxBytes: about('The most bytes kept in process. The code must give sizeOf.', count),
  loadTimeout: about('How long a load may take.', duration),
  maxConcurrentLoads: about('The most loads that run at once.', count),
  freeze: about('Whether the cache keeps deep-frozen copies.', v.boolean()),
  commitWindow: about('How long after an invalidation its change may still be committed.', duration),
  maxInvalidationLag: about("How long a near copy may outlive another instance's invalidation.", duration),
  enabled: about('With false, reads go to the source. Invalidations still go out.', v.boolean()),
  keepFor: about('For a resource that follows a feed: the longest that a proof keeps an entry.', duration),
  verify: about('The share of hits to compare with the source, from 0% to 100%.', share),
  reason: about('For advise: why this tolerance is acceptable.', v.string()),
  changesEvery: about('For advise: the mean time between changes of one key.', duration),
  refreshedEvery: about('For advise: the source is rebuilt on a schedule with this period.', duration),
  immutable: about('For advise: the value of a key never changes.', v.boolean()),
  readsPerSecond: about(
    'For advise: reads of one key, over all processes.',
    v.pipe(v.number(), v.minValue(0)),
  ),
  invalidatedOnWrite: about(
    'For advise: each change at the source also drops the cached entry.',
    v.boolean(),
  ),
  nodes: about('For advise: how many nodes keep a copy of their own.', count),
}

const resource = fields({
  class: about('The class whose options this resource starts from.', v.string(mustBe('the name of a class'))),
  keys: about('For audit: the Redis keys that other code writes for this resource. * is any text.', patterns),
  ...shared,
})

const byName = <Schema extends v.GenericSchema>(schema: Schema) =>
  v.record(v.string(), schema, mustBe('indented names, each with its options'))

/** @internal The options and facts, whose values the cache and `advise` can explain better than a schema. */
export const SHARED_FIELDS = Object.keys(shared)

/** @internal The parts that the JSON Schema spells out once. */
export const DEFINITIONS = { duration }

/** @internal The shape of a policy file, from which policy.schema.json is generated. */
export const policySchema = fields({
  $schema: about('Where an editor finds this schema.', v.string(mustBe('a path or URL'))),
  classes: about('Options that several resources share, by class name.', byName(fields(shared))),
  resources: about('Each cached resource, by the name that the code gives it.', byName(resource)),
  permanent: about('For audit: the keys that may live without a TTL. * is any text.', patterns),
  sliding: about('For audit --watch: the keys whose TTL is extended on purpose. * is any text.', patterns),
  evictionPolicy: about(
    "For advise: the server's maxmemory-policy.",
    v.picklist(
      EVICTION_POLICIES,
      ({ input }) => `cannot be ${describe(input)}. ${suggest(String(input), EVICTION_POLICIES)}`,
    ),
  ),
})
