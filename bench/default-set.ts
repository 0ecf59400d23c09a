/** What `npm run bench` measures when no suite is named: the most telling rows, in about ten minutes. */
export const DEFAULT_SET: Record<string, string[]> = {
  defaults: [
    'In process: hits, 100,000 keys',
    'In process: misses, with eviction',
    'Redis: hits of keys that fit in process',
    'Redis: 5% writes, a tenth of the keys fit in process',
    'Redis: misses',
    'Redis: `set`',
  ],
  redis: [
    'Hits, 64 callers',
    'One `write` in four calls, 64 callers',
    "Redis's processor time for a miss",
    'Loads for 8 processes × 50 callers on a cold key',
  ],
  calls: [
    '`wrap` hits, in process',
    '`memoize` hits by an object, on Redis',
    '`loadMany`: 300 concurrent misses over PostgreSQL, on Redis',
    'The queries for one such burst, on Redis',
  ],
  features: [
    '`follows` by value: hit through a resource, in process',
    '`verify` of 1%: hit through a resource, in process',
    '`copy`: hit through a resource, in process',
    '`classes`: hit through a resource, on Redis',
    'Dependencies: hit through a resource, on Redis',
    'Dependencies: miss through a resource, on Redis',
    '`transaction`: invalidations through a resource, on Redis',
  ],
  postgres: ['Fewer loads than any peer with a 1 s TTL, `verify` included', 'Writes of one row'],
  nest: ['`@Cached` hits on Redis, each with copies in process'],
  next: [
    "A cached page's `get` in the Next.js handler",
    "That `get`, against copies that miss other processes' revalidations",
  ],
  patterns: [
    '`fixed` limiter on Redis, 96 callers',
    'Lock and release on Redis, 64 callers',
    'Session read with slide on Redis, 64 callers',
  ],
  memory: ['Memory per entry at 1M, beyond key and value'],
  learning: ['base: fewer loads than the best fixed TTL', 'base: stale reads'],
  operate: ['inspect of a key, 100,000 entries, single', 'purge of a tag, 100,000 entries, single'],
  simulator: ['Simulate level on 1,000,000 lines of pino-http'],
  audit: ['An unthrottled audit of 1M keys', 'Peak memory for 1M keys'],
}
