import { createFeed, type FeedReport } from 'stalebound'
import { MS, type Row } from '../history.js'
import { ms, RESOURCES, type ResourceName } from '../terms.js'
import { KEYS, type Scene } from './calls.js'
import { type Action, attest } from './stage.js'

/** Each row changes this often, at a phase of its own. That is several budgets, so hits rest on the proof. */
const PERIOD = 1600 * MS
/** Under churn, no key further behind than this is still cached. */
const PAST_KEYS = 400

function lastChange(key: number, time: number): number {
  const phase = (key * 50 * MS) % PERIOD
  return Math.floor((time - phase) / PERIOD) * PERIOD + phase
}

/**
 * Resources that follow a feed, and verify their hits. The table changes on a schedule, so every process knows
 * it without a server, and each row can say until when it is current.
 */
export function scheduleActions({ cache, stage, source, calls }: Scene): Action[] {
  function rowOf(resource: ResourceName, key: number): Row {
    const version = lastChange(key, stage.now())
    return { resource, key, version, asOf: version + PERIOD }
  }

  function changesSince(cursor: string | undefined): Promise<FeedReport> {
    const now = stage.now()
    const keys = Array.from({ length: PAST_KEYS + KEYS }, (_, i) => stage.firstKey() - PAST_KEYS + i)
    const changes = keys
      .filter((key) => key >= 0 && lastChange(key, now) > Number(cursor ?? now))
      .map((key) => ({ table: 'rows', column: 'id', value: String(key) }))
    return source.deliver({ source: 'schedule', cursor: String(now), changes })
  }

  const feed = createFeed({ changesSince })
  const terms = {
    maxStaleness: ms(RESOURCES.proved.maxStalenessMs),
    keepFor: '4s',
    verify: '5%',
    loadTimeout: '800ms',
  } as const
  const proved = cache.resource('proved', {
    ...terms,
    follows: feed.rows('rows', 'id'),
    load: (key: number, context) => source.deliver(rowOf('proved', key), context),
  })
  const findByTag = cache.memoize(
    'provedByTag',
    ({ key }: { key: number }) => source.deliver(rowOf('provedByTag', key)),
    { ...terms, follows: feed.rows('rows', 'id', ([{ key }]) => key) },
  )
  const outer = cache.resource('builtOnProved', {
    maxStaleness: ms(RESOURCES.builtOnProved.maxStalenessMs),
    load: async (key: number): Promise<Row> => {
      const version = stage.now()
      return { resource: 'builtOnProved', key, version, inner: await proved.get(key) }
    },
  })
  cache.on('mismatch', ({ resource, key }) => attest(stage, 'value', `verify blamed ${resource}:${key}.`))

  const reading = (name: ResourceName, get: (key: number) => Promise<Row>): Action => ({
    operation: 'read',
    weight: 70,
    async run() {
      const key = calls.key(KEYS)
      const start = stage.now()
      calls.answered(name, start, [key], [await get(key)])
    },
  })
  return [
    reading('proved', (key) => proved.get(key)),
    reading('provedByTag', (key) => findByTag({ key })),
    reading('builtOnProved', (key) => outer.get(key)),
  ]
}
