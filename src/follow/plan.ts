import { followTag } from '../backends/tags.js'
import { digest } from '../values/digest.js'
import { fnv } from '../values/fnv.js'
import type { FeedTarget } from './feed.js'

/** A mark lasts as long as an entry, so a column's values share this many, however fast they change. */
const TAGS_PER_COLUMN = 16_384

/** With `isKey`, a changed value is itself the key to drop. Otherwise the entries carry its `rowTag`. */
export interface PlanTarget extends FeedTarget {
  readonly isKey?: true | undefined
}

/** What one resource follows, as plain data. So any process can apply its changes, without the resource's code. */
export interface Plan {
  /** A digest of the other fields. */
  readonly id: string
  readonly resource: string
  readonly version: string
  readonly commitWindowMs: number
  readonly lagMs: number
  readonly targets: readonly PlanTarget[]
}

export const planOf = (fields: Omit<Plan, 'id'>): Plan => ({
  id: digest(JSON.stringify(fields)).slice(0, 12),
  ...fields,
})

/** While this is enrolled beside a plan, no process uses that plan's proof. */
export const disproofOf = (plan: Plan): Plan => ({ ...plan, id: `${plan.id}!`, targets: [] })

/** Whether a plan that was stored still is the one that its id names. */
export const isIntact = ({ id, ...fields }: Plan) =>
  id.endsWith('!') ? Array.isArray(fields.targets) && fields.targets.length === 0 : planOf(fields).id === id

/** The tag of every entry that follows the plan. */
export const planTag = ({ id }: Plan) => followTag(id)

/** The tag of the entries that follow the rows with this value. Ids that count up share one as late as possible. */
export function rowTag({ table, column }: FeedTarget, value: string): string {
  const number = /^\d{1,15}$/.test(value) ? Number(value) : hashOf(value)
  return followTag(`${hashOf(`${table}\n${column}`).toString(36)}.${number % TAGS_PER_COLUMN}`)
}

/** The same in every process. A collision costs only a load. */
function hashOf(text: string): number {
  const hash = fnv(text)
  return (hash ^ (hash >>> 16)) >>> 0
}
