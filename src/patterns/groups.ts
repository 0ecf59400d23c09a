interface Ordered {
  /** Steps with one key keep their order. One without a key keeps its place among all. */
  readonly key: string | undefined
}

/** Sorts a tick's steps into few groups, to be sent in turn. Each joins the first that suits it and keeps its order. */
export function inGroups<Step extends Ordered>(
  steps: Step[],
  mayGoTogether: (a: Step, b: Step) => boolean,
): Step[][] {
  const first = steps[0] as Step
  if (steps.every((step) => step === first || mayGoTogether(step, first))) return [steps]
  const groups: Step[][] = []
  const lastGroups = new Map<string | undefined, number>()
  for (const step of steps) {
    const earliest = Math.max(lastGroups.get(step.key) ?? 0, lastGroups.get(undefined) ?? 0)
    let at = step.key === undefined ? groups.length : earliest
    while (at < groups.length && !mayGoTogether(step, groups[at]?.[0] as Step)) at++
    if (at === groups.length) groups.push([step])
    else groups[at]?.push(step)
    lastGroups.set(step.key, at)
  }
  return groups
}
