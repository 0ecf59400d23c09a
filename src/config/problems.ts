import { safeParse } from 'valibot'
import { resolveCacheSettings } from '../cache/settings/cache.js'
import { applyPolicy, type Policy, type PolicyResource, resolveResource } from '../cache/settings/policy.js'
import { type AnyResourceOptions, resolveSettings } from '../cache/settings/resource.js'
import { OptionError } from '../errors.js'
import { createFeed } from '../follow/feed.js'
import { describe } from '../options.js'
import { checkFacts } from './facts.js'
import { policySchema, SHARED_FIELDS } from './schema.js'

/** @internal What is wrong with a policy, and the way to it from the top of the file. */
export interface Problem {
  path: (string | number)[]
  message: string
}

/** The schema passes over these names without a look, as JavaScript gives them a meaning. */
const RESERVED_NAMES = ['__proto__', 'constructor', 'prototype']
/** A class need not have a tolerance, so its other options are tried against the largest. */
const ANY_TOLERANCE = '36500d'

function refusalOf(check: () => unknown): string | undefined {
  try {
    check()
    return undefined
  } catch (error) {
    if (error instanceof OptionError) return error.message
    throw error
  }
}

/** Holds an entry to the rules of the cache and of `advise`. The functions stand for those in code. */
function declare(entry: PolicyResource): void {
  const code = {
    load() {},
    sizeOf: entry.maxBytes === undefined ? undefined : () => 1,
    follows:
      entry.keepFor === undefined
        ? undefined
        : createFeed({ changesSince: () => Promise.reject() }).table('any'),
  }
  resolveSettings(
    '',
    applyPolicy({ resources: { '': entry } }, '', code) as unknown as AnyResourceOptions,
    resolveCacheSettings({}),
  )
  checkFacts(entry)
}

/** Adds the fields one at a time, to find the one with which the entry stops being valid. */
function firstRefusedField(entry: PolicyResource) {
  const whole = { maxStaleness: ANY_TOLERANCE, ...entry }
  if (refusalOf(() => declare(whole)) === undefined) return undefined
  const fields = Object.entries(whole)
  for (const [i, [field]] of fields.entries()) {
    const refusal = refusalOf(() => declare(Object.fromEntries(fields.slice(0, i + 1))))
    if (refusal) return { field, why: refusal.replace(/^resource "": /i, '') }
  }
  return undefined
}

function entryProblem(policy: Policy, section: 'classes' | 'resources', name: string): Problem | undefined {
  const path = [section, name]
  const owner = `${section === 'classes' ? 'class' : 'resource'} ${describe(name)}`
  const own: PolicyResource | undefined = policy[section]?.[name]
  if (RESERVED_NAMES.includes(name) || name === '' || name.length > 200) {
    return { path, message: `${owner}: choose another name, of 1 to 200 characters.` }
  }
  const unknownClass = section === 'resources' && refusalOf(() => resolveResource(policy, name))
  if (unknownClass) return { path: [...path, 'class'], message: unknownClass }

  const { class: _, ...entry } = (section === 'resources' ? resolveResource(policy, name) : own) ?? {}
  const refused = firstRefusedField(entry)
  if (refused) return { path: [...path, refused.field], message: `${owner}: ${refused.why}` }
  if (section === 'resources' && entry.maxStaleness === undefined) {
    const fix = 'Say how old an answer may be with maxStaleness, or name a class that does.'
    return { path, message: `${owner} has no tolerance. ${fix}` }
  }
  return undefined
}

function repeatedPattern({ resources = {}, permanent = [] }: Policy): Problem | undefined {
  const owners = new Map(permanent.map((pattern) => [pattern, '"permanent"']))
  for (const [name, { keys = [] }] of Object.entries(resources)) {
    for (const pattern of new Set(keys)) {
      const owner = owners.get(pattern)
      if (owner) {
        const message = `the pattern ${describe(pattern)} is under ${owner} too. Keep it in one place.`
        return { path: ['resources', name, 'keys'], message }
      }
      owners.set(pattern, `resource ${describe(name)}`)
    }
  }
  return undefined
}

/** The schema takes a list for an object, and would complain of its indexes. */
function misplacedList(value: unknown, path: string[] = []): Problem | undefined {
  if (Array.isArray(value)) {
    return { path, message: `${path.join('.') || 'the file'} must be lines of "name: value", not a list.` }
  }
  if (path.length === 2 || typeof value !== 'object') return undefined
  const names = path.length === 0 ? ['classes', 'resources'] : Object.keys(value ?? {})
  return names.map((name) => misplacedList(Object(value)[name], [...path, name])).find(Boolean)
}

/** @internal The first thing that keeps the data from being a policy. */
export function findProblem(data: unknown): Problem | undefined {
  const issues = (safeParse(policySchema, data).issues ?? []).map((issue) => {
    const path = issue.path?.map(({ key }) => key as string | number) ?? []
    return { path, message: `${path.join('.') || 'the file'} ${issue.message}` }
  })
  const ofShape = misplacedList(data) ?? issues.find(({ path }) => !SHARED_FIELDS.includes(String(path[2])))
  if (ofShape) return ofShape
  const policy = data as Policy
  for (const section of ['classes', 'resources'] as const) {
    for (const name of Object.keys(policy[section] ?? {})) {
      const problem = entryProblem(policy, section, name)
      if (problem) return problem
    }
  }
  return issues[0] ?? repeatedPattern(policy)
}
