import { DependencyError } from '../../errors.js'
import type { Parent, Request } from './request.js'

/** The loads from `load` to `goal`, each of which waits for the next. Undefined if it does not wait for that. */
function pathTo(goal: Parent, load: Parent | undefined, seen: Set<Parent>): Parent[] | undefined {
  if (load === goal) return [goal]
  if (load === undefined || seen.has(load)) return undefined
  seen.add(load)
  for (const read of load.reads) {
    const path = pathTo(goal, read.load ?? read.leader?.load, seen)
    if (path) return [load, ...path]
  }
  return undefined
}

/** Throws if the read is inside a loader that the leader's load is itself waiting for. */
export function refuseCycle({ parent }: Request, leader: Request): void {
  const path = parent && pathTo(parent, leader.load, new Set())
  if (path === undefined) return
  const names = [...path, path[0] as Parent].map(({ owner }) => owner.replace(/^Resource /, ''))
  throw new DependencyError(
    `A loader waits for its own result, through ${names.join(' → ')}. Are two values using one key?`,
  )
}
