import { ms, RESOURCES } from '../terms.js'
import { KEYS, type Scene } from './calls.js'
import { readRow } from './resources.js'
import { type Action, attest } from './stage.js'

const LARGE_KEYS = 12
const LARGE_BYTES = 300_000

class Price {
  cents = 1
}

/** An even key's value is stored as JSON, and an odd key's as rich text. */
function partsFor(key: number) {
  const plain = { list: [1], date: new Date(1) }
  if (key % 2 === 0) return plain
  return { ...plain, map: new Map([[1, 1]]), set: new Set([1]), bytes: Buffer.of(1), price: new Price() }
}

type Parts = {
  list: number[]
  date: Date
  map?: Map<number, number>
  set?: Set<number>
  bytes?: Buffer
  price?: Price
}

function isPristine(parts: Parts, key: number): boolean {
  const { list, date, map, set, bytes, price } = parts
  const counts = [list.length, date.getTime()]
  if (key % 2 === 1) counts.push(...[map?.size, set?.size, bytes?.[0], price?.cents].map(Number))
  return counts.every((count) => count === 1) && (price === undefined || price instanceof Price)
}

function vandalize({ list, date, map, set, bytes, price }: Parts): void {
  const changes = [
    () => list.push(2),
    () => date.setTime(2),
    () => map?.clear(),
    () => set?.clear(),
    () => bytes?.fill(2),
    () => Object.assign(price ?? {}, { cents: 2 }),
  ]
  for (const change of changes) {
    try {
      change()
    } catch {
      // A refusal is as good as a copy.
    }
  }
}

/** Each caller tries to change all that it reads, and each loader later changes what it returned. */
export function isolationActions({ cache, stage, source, calls }: Scene): Action[] {
  return (['shared', 'copied'] as const).map((name) => {
    const values = cache.resource(name, {
      maxStaleness: ms(RESOURCES[name].maxStalenessMs),
      loadTimeout: '800ms',
      classes: [Price],
      copy: name === 'copied',
      async load(key: number, context) {
        const value = await source.deliver({ row: readRow(stage, name, key), parts: partsFor(key) }, context)
        setTimeout(vandalize, 1, value.parts)
        return value
      },
    })
    async function run(): Promise<void> {
      const key = calls.key(KEYS / 4)
      const start = stage.now()
      const { row, parts } = await values.get(key)
      calls.answered(name, start, [key], [row])
      attest(stage, 'isolation', !isPristine(parts as Parts, key) && `${name}:${key} shows another's change.`)
      vandalize(parts as Parts)
    }
    return { operation: 'read', weight: 60, run }
  })
}

/** While the source is `bulky`, this process asks for values that take a slow link longer than the timeout. */
export function largeValueActions({ cache, stage, source, calls }: Scene): Action[] {
  const paddingOf = (key: number) => String(key % 10).repeat(LARGE_BYTES)
  const values = cache.resource('large', {
    maxStaleness: ms(RESOURCES.large.maxStalenessMs),
    load: (key: number) => ({ row: readRow(stage, 'large', key), padding: paddingOf(key) }),
    maxEntries: 2,
  })
  async function run(): Promise<void> {
    if (source.health !== 'bulky') return
    const keys = calls.keys(LARGE_KEYS, LARGE_KEYS)
    const start = stage.now()
    const found = await values.getMany(keys)
    const rows = found.map(({ row }) => row)
    calls.answered('large', start, keys, rows)
    const isWhole = found.every(({ row, padding }) => padding === paddingOf(row.key))
    attest(stage, 'value', !isWhole && 'A large value did not arrive whole.')
  }
  return [{ operation: 'read', weight: 5, run }]
}
