// Each purge is the invalidation that the application would make, so Redis supplies the rest: the readers' commit
// window and lag, their versions, how long a tag's mark must last, and which resources have values built from them.
import { markStep, NO_SUBJECT } from '../backends/redis/protocol.js'
import { checkTag, keyText } from '../cache/keys.js'
import { ignore } from '../ignore.js'
import { findEntry } from './inspect.js'
import { keysMeantBy } from './typed-key.js'
import type { Visit } from './visit.js'

export type Purged = (
  | { readonly resource: string; readonly key: string; readonly wasStored: boolean }
  | { readonly resource: string }
  | { readonly tags: readonly string[] }
) & {
  /** Near copies go within this time, if the registry tells it. */
  readonly nearLagMs: number | null
}

export async function purgeKey(visit: Visit, resourceName: string, typedKey: string): Promise<Purged> {
  const resource = await visit.resource(resourceName)
  const { key, versions } = await findEntry(visit, resource, typedKey)
  // Even a key that Redis does not have may have near copies, a running load, or values that were built from it.
  const shelf = visit.shelf(resource)
  await Promise.all(keysMeantBy(typedKey, resource).map((each) => shelf.invalidate(each)))
  return {
    resource: resource.name,
    key: keyText(key),
    wasStored: versions[0].ageMs !== null,
    nearLagMs: resource.terms?.nearLagMs ?? null,
  }
}

export async function purgeResource(visit: Visit, resourceName: string): Promise<Purged> {
  const resource = await visit.resource(resourceName)
  await visit.shelf(resource).clear()
  return { resource: resource.name, nearLagMs: resource.terms?.nearLagMs ?? null }
}

export async function purgeTags(visit: Visit, tags: readonly string[]): Promise<Purged> {
  for (const tag of tags) checkTag('--tag', tag)
  await visit.checkNamespace()
  await Promise.all(tags.map((tag) => visit.namespace.everywhere(NO_SUBJECT, markStep(tag, 'pending', 0))))
  const lags = [...((await visit.readRegistry().catch(ignore))?.values() ?? [])].map(
    ({ nearLagMs }) => nearLagMs,
  )
  return { tags, nearLagMs: lags.length > 0 ? Math.max(...lags) : null }
}
