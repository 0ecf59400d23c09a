import { vi } from 'vitest'

export function deferred<T = void>() {
  let resolve!: (value: T) => void
  let reject!: (error: unknown) => void
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue
    reject = onError
  })
  return { promise, resolve, reject }
}

export const eventually = <T>(check: () => T | Promise<T>) =>
  vi.waitFor(check, { timeout: 20_000, interval: 5 })

/** For steps that mean something only within a window of real time. A busy machine may need several tries. */
export async function withinMs<T>(windowMs: number, steps: () => Promise<T>): Promise<T> {
  for (let tries = 0; tries < 20; tries++) {
    const startedAt = performance.now()
    const result = await steps()
    if (performance.now() - startedAt < windowMs) return result
  }
  throw new Error(`The steps never ran within ${windowMs} ms.`)
}

/** A source whose rows have versions. A load reads its row at its start, and can be held before it returns. */
export function versionedSource() {
  const versions = new Map<string, number>()
  const gates: { started: ReturnType<typeof deferred>; open: ReturnType<typeof deferred> }[] = []
  const source = {
    loads: 0,
    failing: false,
    change: (key: string | number) => versions.set(String(key), source.version(key) + 1).get(String(key))!,
    version: (key: string | number) => versions.get(String(key)) ?? 1,
    /** Holds the next load. */
    hold() {
      const gate = { started: deferred(), open: deferred() }
      gates.push(gate)
      return { started: gate.started.promise, release: gate.open.resolve, fail: gate.open.reject }
    },
    async load(key: string | number) {
      source.loads++
      const version = source.version(key)
      const gate = gates.shift()
      gate?.started.resolve()
      await gate?.open.promise
      if (source.failing) throw new Error('The source is down.')
      return version
    },
  }
  return source
}
