import type { PolicyFacts } from '../cache/settings/policy.js'
import { OptionError } from '../errors.js'
import { checkChoice, checkCount, describe } from '../options.js'
import { parseLifetime } from '../time/duration.js'

const MAX_READS_PER_SECOND = 1e9

/** @internal Checks what is said about the data, and turns it into numbers. */
export function checkFacts(facts: PolicyFacts) {
  const { reason, changesEvery, refreshedEvery, readsPerSecond: reads } = facts
  const immutable = checkChoice('immutable', facts.immutable ?? false, [true, false])
  const ways = [immutable && 'immutable', changesEvery && 'changesEvery', refreshedEvery && 'refreshedEvery']
  const stated = ways.filter(Boolean)
  if (stated.length > 1) {
    throw new OptionError(`${stated.join(' and ')} contradict each other. Keep the one that is true.`)
  }
  if (reads !== undefined && !(typeof reads === 'number' && reads > 0 && reads <= MAX_READS_PER_SECOND)) {
    throw new OptionError(`readsPerSecond must be a number above 0 and up to 1e9, got ${describe(reads)}.`)
  }
  if (reason !== undefined && typeof reason !== 'string') {
    throw new OptionError(`reason must be text, got ${describe(reason)}.`)
  }
  const period = (label: string, value: unknown) =>
    value === undefined ? undefined : parseLifetime(label, value)
  return {
    reason: reason?.trim().replace(/\s+/g, ' '),
    immutable,
    changesEveryMs: period('changesEvery', changesEvery),
    refreshedEveryMs: period('refreshedEvery', refreshedEvery),
    readsPerSecond: reads,
    invalidatedOnWrite: checkChoice('invalidatedOnWrite', facts.invalidatedOnWrite ?? false, [true, false]),
    nodes: facts.nodes === undefined ? undefined : checkCount('nodes', facts.nodes),
  }
}
