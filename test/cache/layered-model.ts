// A model of an ordinary application: values built from values, over a source that commits late or rolls back.
import { AsyncLocalStorage } from 'node:async_hooks'
import fc from 'fast-check'

export const WINDOW_MS = 100
/** One for all runs: before Node 24, each storage slows every `await`. */
const ambient = new AsyncLocalStorage<{ key: string; version: number }>()
const KEYS = ['a', 'b']
const ms = fc.constantFrom(0, 0, 1, 3, 10, 40)
const common = {
  by: fc.constantFrom(0, 1),
  key: fc.constantFrom(...KEYS),
  pauseMs: fc.oneof(ms, ms, fc.constant(110)),
}
const read = fc.record({ ...common, layer: fc.constantFrom('rows', 'pages', 'sites') })
const change = fc.record({
  ...common,
  op: fc.constantFrom('write', 'invalidate', 'invalidateTag', 'clear', 'set', 'writeThrough'),
  isDeclared: fc.boolean(),
  commitMs: fc.constantFrom(0, 5, 30, 250),
  rollsBack: fc.constantFrom(false, false, true),
})
export const layeredScenario = fc.record({
  steps: fc.array(fc.oneof({ weight: 5, arbitrary: read }, change), { minLength: 40, maxLength: 60 }),
  loadMs: fc.array(ms, { minLength: 5 }),
  isBatched: fc.boolean(),
})

/** Runs the steps on two caches of one namespace. A read may trail a transaction's end elsewhere by `lagMs`. */
export async function checkLayers(
  { steps, loadMs, isBatched },
  { caches, now, sleep, wait = sleep, lagMs = 0 },
) {
  const committed = { a: 0, b: 0 }
  const locked = new Set<string>()
  /** By version: from when it must no longer be seen, if it is not committed. */
  const hidden = new Map<number, number>()
  /** From `at` on, no read of `key` may get a version before `version`. */
  const floors: any[] = []
  const faults: string[] = []
  let [versions, loads, hits] = [0, 0, 0]

  const slowly = (value) => sleep(loadMs[loads++ % loadMs.length]).then(() => value)
  const select = (key) => (ambient.getStore()?.key === key ? ambient.getStore()!.version : committed[key])
  const instances = caches.map((cache) => {
    const declare = (name, options) => cache.resource(name, { maxStaleness: '1m', ...options })
    const loader = isBatched
      ? { loadMany: (keys) => slowly(new Map(keys.map((key) => [key, select(key)]))) }
      : { load: (key) => slowly(select(key)) }
    const rows = declare('rows', { ...loader, tags: (key) => [key] })
    const pages = declare('pages', { load: (key) => rows.get(key).then(slowly) })
    const sites = declare('sites', { load: (key, { read }) => read(pages, key).then(slowly) })
    return { cache, rows, pages, sites }
  })

  async function read({ by, key, layer }) {
    const startedAt = now()
    const known = floors.filter((floor) => floor.key === key && floor.at <= startedAt)
    const { value, source } = await instances[by][layer].getEntry(key)
    if (source !== 'load') hits++
    if (startedAt >= (hidden.get(value) ?? Infinity)) faults.push(`${layer}: an uncommitted ${key}`)
    for (const { version, why } of known)
      if (value < version) faults.push(`${layer}: ${key} from before ${why}`)
  }

  async function change({ by, key, op, isDeclared: wanted, commitMs, rollsBack }) {
    if (locked.has(key)) return
    locked.add(key)
    // Outside `cache.transaction`, these two would vouch for the value.
    const isDeclared = wanted || op === 'set' || op === 'writeThrough'
    const { cache, rows, sites } = instances[by]
    const version = ++versions
    if (isDeclared) hidden.set(version, -Infinity)
    const work = async () => {
      const calledAt = now()
      if (op === 'invalidateTag') await cache.invalidateTag(key)
      else await rows[op](key, op === 'set' ? version : () => version)
      const own = await sites.get(key)
      if (isDeclared && own !== version) faults.push(`a transaction missed its own ${op}`)
      await sleep(commitMs)
      if (!rollsBack) {
        committed[key] = version
        hidden.delete(version)
      }
      return now() - calledAt < WINDOW_MS - 5
    }
    const wasInWindow = await ambient.run({ key, version }, () =>
      isDeclared ? cache.transaction(work) : work(),
    )
    // A commit that came after the window is beyond the promise, until the key is invalidated again.
    if (!isDeclared && !wasInWindow) await rows.invalidate(key)
    const at = now() + lagMs + (!isDeclared && wasInWindow ? WINDOW_MS : 0)
    if (!rollsBack) floors.push({ key, version, at, why: `${op}${isDeclared ? ' in a transaction' : ''}` })
    else if (!isDeclared) hidden.set(version, at)
    locked.delete(key)
  }

  const pending: Promise<unknown>[] = []
  for (const step of steps) {
    pending.push(step.op ? change(step) : read(step))
    await wait(step.pauseMs)
  }
  return { faults, finished: Promise.all(pending).then(() => hits) }
}
