import { formatDuration } from '../time/duration.js'
import type { Group } from './census.js'
import type { Band } from './key-stats.js'
import type { Finding } from './result.js'

const YEAR_MS = 365.25 * 86_400_000
/** Ten years is a common way to say "for ever". */
const LONGEST_MEANT_MS = 11 * YEAR_MS
/** TTLs that people choose, and that are no round length of time when multiplied by a thousand. */
const USUAL_TTLS_MS = [1, 2, 5, 10, 15, 20, 30, 60, 120, 240, 360, 720, 1440].map(
  (minutes) => minutes * 60_000,
)

const USE_SECONDS = 'EX, EXPIRE and SETEX take seconds. For milliseconds, use PX, PEXPIRE or PSETEX.'

type Mistake = Pick<Finding, 'keys' | 'message' | 'fix'>

const keysIn = (bands: Band[]) => bands.reduce((keys, band) => keys + band.keys, 0)

function absurd(bands: Band[], nowMs: number): Mistake | undefined {
  const beyond = bands.filter(({ minMs }) => minMs > LONGEST_MEANT_MS)
  const longestMs = beyond.at(-1)?.maxMs
  if (longestMs === undefined) return undefined
  const isNear = (ms: number) => Math.abs(longestMs / ms - 1) < 0.05
  const years = `TTLs reach ${Math.round(longestMs / YEAR_MS).toLocaleString('en-US')} years`
  const [cause, fix] = isNear(nowMs * 1000)
    ? [
        'a date in milliseconds was given where seconds were expected',
        'Give Date.now() + … to PEXPIREAT or PXAT.',
      ]
    : isNear(nowMs)
      ? ['a date was given where a duration was expected', 'Give dates to EXPIREAT or PEXPIREAT.']
      : ['milliseconds were probably given where seconds were expected', USE_SECONDS]
  return { keys: keysIn(beyond), message: `${years}: ${cause}.`, fix }
}

function thousandTimesTheBudget({ stats, resource }: Group): Mistake | undefined {
  if (resource === undefined || stats.thousandfold === 0) return undefined
  const budget = `the ${formatDuration(resource.budgetMs)} budget of "${resource.name}"`
  const message = `TTLs are about 1,000 times ${budget}: milliseconds were given where seconds were expected.`
  return { keys: stats.thousandfold, message, fix: USE_SECONDS }
}

/** Two clusters of TTLs a thousand times apart, with nothing in between: two writers disagree. */
function twoClusters(bands: Band[]): Mistake | undefined {
  const gap = bands.findIndex((band, i) => i > 0 && band.minMs > 30 * (bands[i - 1] as Band).maxMs + 1000)
  if (gap < 0) return undefined
  const [short, long] = [bands.slice(0, gap), bands.slice(gap)]
  const [shortMs, longMs] = [(short.at(-1) as Band).maxMs, (long.at(-1) as Band).maxMs]
  // The short ones have run down for a while, and one or two keys may just be about to expire.
  if (keysIn(short) < 3 || longMs < 800 * shortMs || longMs > 1400 * shortMs) return undefined
  const isLongWrong = keysIn(long) <= keysIn(short) || shortMs > 10_000
  const [keys, relation] = isLongWrong ? [keysIn(long), 'longer'] : [keysIn(short), 'shorter']
  return {
    keys,
    message: `These keys' TTLs are about 1,000 times ${relation} than the others of the pattern: one writer counts in seconds and another in milliseconds.`,
    fix: USE_SECONDS,
  }
}

function thousandTimesTheUsual(bands: Band[]): Mistake | undefined {
  const longestMs = bands.at(-1)?.maxMs ?? 0
  // Any long TTL runs down past these values, so among few keys only a very recent write is evidence.
  const ageAllowedMs = (ms: number) => (keysIn(bands) >= 20 ? 2 * ms : 60_000)
  const usualMs = USUAL_TTLS_MS.find(
    (ms) => longestMs <= ms * 1000 && longestMs > ms * 1000 - ageAllowedMs(ms),
  )
  if (usualMs === undefined) return undefined
  return {
    keys: keysIn(bands.filter(({ minMs }) => minMs > usualMs * 30)),
    message: `TTLs start at ${usualMs.toLocaleString('en-US')} seconds. That is probably ${formatDuration(usualMs)}, counted in milliseconds.`,
    fix: USE_SECONDS,
  }
}

export function unitMistakes(group: Group, nowMs: number): Finding[] {
  // Our own durations always carry their unit.
  if (group.own) return []
  const bands = group.stats.bands()
  const isLongOnPurpose =
    group.isPermanent || (group.resource && group.stats.longestMs <= group.resource.limitMs)
  const plausible = bands.filter(({ minMs }) => minMs <= LONGEST_MEANT_MS)
  const tooLong = isLongOnPurpose ? undefined : absurd(bands, nowMs)
  // A budget is better evidence than a guess from the TTLs alone.
  const thousandfold = group.resource
    ? thousandTimesTheBudget(group)
    : isLongOnPurpose
      ? undefined
      : (twoClusters(plausible) ?? thousandTimesTheUsual(plausible))
  return [tooLong, thousandfold].flatMap((mistake) =>
    mistake ? [{ rule: 'unit-mistake', pattern: group.pattern, ...mistake }] : [],
  )
}
