import type { DeclaredTerms } from '../backends/overview.js'
import { keyText } from '../cache/keys.js'
import { decodeValue } from '../values/serializer.js'
import { readBypasses } from './bypass.js'
import { byInterest, type EntryState, readEntry } from './entry.js'
import { keysMeantBy } from './typed-key.js'
import type { KnownResource, Visit } from './visit.js'

type ShownEntry = Omit<EntryState, 'text'> & { readonly value?: unknown }

export interface Inspection extends ShownEntry {
  readonly resource: string
  /** As events spell it. */
  readonly key: string
  readonly terms: DeclaredTerms | null
  readonly bypassedMs: number
  /** What the resource's other versions have for the key, during a deploy. */
  readonly otherVersions: readonly ShownEntry[]
}

export interface Listing {
  readonly namespace: string
  readonly resources: Record<string, Partial<DeclaredTerms> & { readonly bypassedMs: number }>
}

function asJson(_name: string, part: unknown): unknown {
  if (part instanceof Map || part instanceof Set) return [...part]
  return typeof part === 'bigint' ? String(part) : part
}

/** As near as JSON comes. A value with a cycle, or with classes that only the application has, stays as it is stored. */
function shownValue(text: string): unknown {
  try {
    return JSON.parse(JSON.stringify(decodeValue(text), asJson) ?? 'null')
  } catch {
    return text
  }
}

/** Of all that the text can mean, the key that Redis has the most for. */
export async function findEntry(visit: Visit, resource: KnownResource, typedKey: string) {
  const read = keysMeantBy(typedKey, resource).map(async (key) => ({
    key,
    versions: await readEntry(visit, resource, key),
  }))
  const found = await Promise.all(read)
  return found.reduce((best, next) => (byInterest(next.versions[0], best.versions[0]) < 0 ? next : best))
}

export async function inspectEntry(
  visit: Visit,
  resourceName: string,
  typedKey: string,
  showsValue: boolean,
): Promise<Inspection> {
  const resource = await visit.resource(resourceName)
  const { key, versions } = await findEntry(visit, resource, typedKey)
  const partition = visit.namespace.partitionOf(key)
  const bypasses = await readBypasses(visit.partitions.filter((each) => each === partition))
  const shown = ({ text, ...entry }: EntryState): ShownEntry =>
    showsValue && text !== undefined ? { ...entry, value: shownValue(text) } : entry
  const [first, ...others] = versions
  return {
    resource: resource.name,
    key: keyText(key),
    ...shown(first),
    terms: resource.terms ?? null,
    bypassedMs: bypasses.get(resource.name) ?? 0,
    otherVersions: others.filter(({ state, lease }) => state !== 'missing' || lease).map(shown),
  }
}

/** The namespace's resources, or the one that is named. */
export async function listResources(visit: Visit, resourceName: string | undefined): Promise<Listing> {
  let resources: KnownResource[]
  if (resourceName === undefined) {
    await visit.checkNamespace()
    resources = [...(await visit.readRegistry())].map(([name, terms]) => ({ name, terms }))
  } else {
    resources = [await visit.resource(resourceName)]
  }
  const bypasses = await readBypasses(visit.partitions)
  const entries = resources
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .map(({ name, terms }) => [name, { ...terms, bypassedMs: bypasses.get(name) ?? 0 }])
  return { namespace: visit.name, resources: Object.fromEntries(entries) }
}
