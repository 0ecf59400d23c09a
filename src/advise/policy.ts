import { POLICY_FACTS, type Policy, resolveResource } from '../cache/settings/policy.js'
import { ADVISED_OPTIONS } from './facts.js'
import { type Advice, advise } from './index.js'

/** @internal The advice for each resource of a policy. As in the cache, `consistency` defaults to bounded. */
export function advisePolicy(policy: Policy): Record<string, Advice> {
  const adviseOn = (name: string) => {
    const resource = resolveResource(policy, name)
    const known = [...ADVISED_OPTIONS, ...POLICY_FACTS].map((field) => [field, resource?.[field]])
    const consistency = resource?.consistency ?? 'bounded'
    return advise({ ...Object.fromEntries(known), consistency, name, evictionPolicy: policy.evictionPolicy })
  }
  return Object.fromEntries(Object.keys(policy.resources ?? {}).map((name) => [name, adviseOn(name)]))
}
