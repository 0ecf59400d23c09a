// Every method, on inputs that the code was not tuned to. The peers are the fastest that offer each.
import { startServer } from '../../test/support/servers.js'
import { compare, IN_PROCESS, type Match } from '../cache/compare.js'
import type { Row } from '../suite.js'

type Case = Omit<Match, 'peers'> & { peers?: string[] }

const COMMON: Case[] = [
  { title: 'hit, UUID keys', work: 'hit', keyShape: 'uuid' },
  { title: 'hit, 190-character keys', work: 'hit', keyShape: 'long' },
  { title: 'hit, rows with dates', work: 'hit', valueShape: 'dated' },
  { title: 'hit, 100 kB values', work: 'hit', valueShape: 'large', keyCount: 200 },
  { title: 'miss, rows with dates', work: 'miss', valueShape: 'dated' },
  { title: 'miss, 100 kB values', work: 'miss', valueShape: 'large', keyCount: 200 },
  { title: '`getMany` of 1,000', work: 'getMany', callers: 1 },
  { title: '`invalidate`', work: 'invalidate' },
]
const TAGGED = { title: 'tagged reads, 0.1% `invalidateTag`', work: 'tagged', usesTags: true } as const
/** These should cost the same however many entries they drop, and the target allows for noise. */
const AGAINST_FEW = {
  keyCount: 100_000,
  peers: ['over ten'],
  variants: { 'over ten': { keyCount: 10 } },
  target: 0.9,
}
const SIZES: Case[] = [
  { title: '`invalidateTag` over 100,000 entries', work: 'invalidateTag', usesTags: true, ...AGAINST_FEW },
  { title: '`clear` over 100,000 entries', work: 'clear', ...AGAINST_FEW },
]

/** Where the copy is much of the cost, the rate without it is shown too. */
const UNFROZEN = { references: ['`freeze: false`'], variants: { '`freeze: false`': { freeze: false } } }

const IN_MEMORY: Case[] = [
  ...COMMON.map((match) => (match.work === 'miss' ? { ...match, ...UNFROZEN } : match)),
  { title: '`set`', work: 'set', ...UNFROZEN },
  { title: 'one `write` in four calls', work: 'write-heavy' },
  { title: 'hit, 1,000 UUID keys', work: 'hit', keyShape: 'uuid', keyCount: 1000 },
  { title: '`getEntry`', work: 'getEntry', peers: ['lru-cache'] },
  { title: 'miss, loader uses `signal`', work: 'miss', usesSignal: true, peers: ['lru-cache'] },
  { ...TAGGED, peers: ['bentocache'] },
]
const ON_SERVER: Case[] = [
  ...COMMON.map((match) =>
    match.work === 'miss' && match.valueShape === 'large' ? { ...match, target: 0.8 } : match,
  ),
  { ...TAGGED, peers: ['async-cache-dedupe', 'bentocache'] },
  ...SIZES,
]
const ON_CLUSTER: Case[] = [
  { title: 'miss', work: 'miss' },
  { title: 'miss, 512 callers', work: 'miss', callers: 512 },
  // layered-loader's batch read fails across slots.
  { title: '`getMany` of 1,000', work: 'getMany', callers: 1, peers: ['cache-manager'] },
  { title: 'one `write` in four calls', work: 'write-heavy', target: 0.8 },
  { title: 'one `write` in four calls, 512 callers', work: 'write-heavy', callers: 512, target: 0.8 },
  { ...TAGGED, peers: ['bentocache'] },
]

const against = (match: Case, peers: string[], where: string): Match => ({
  peers,
  target: 1,
  ...match,
  title: `${where}: ${match.title}`,
})

export default async function* (): AsyncIterable<Row> {
  for (const match of IN_MEMORY) yield compare(against(match, IN_PROCESS, 'In process'))
  for (const [kind, where, cases] of [
    ['single', 'Redis', ON_SERVER],
    ['cluster', 'Cluster', ON_CLUSTER],
  ] as const) {
    const server = await startServer(kind)
    try {
      for (const match of cases) {
        const sized = { callers: 64, keyCount: 20_000, ...match }
        yield compare(against(sized, ['layered-loader', 'cache-manager'], where), server)
      }
    } finally {
      await server.stop()
    }
  }
}
