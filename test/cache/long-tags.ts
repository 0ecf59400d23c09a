// Prints how much heap the near copies of small values take, when each came in a large stored string.
import { createCache } from '../../src/index.js'
import { redisStore } from '../../src/redis.js'

const store = redisStore(process.argv[2]!, { timeout: '20s' })
const [writer, reader] = [false, true].map((near) =>
  createCache({ store, namespace: 'tags', near }).resource('row', {
    maxStaleness: '10m',
    maxBytes: 10e6,
    sizeOf: () => 100,
    load: (id: number) => id,
    tags: (id) => [`a tag that is long enough to be a slice ${id}`],
    codec: { encode: (id) => [id, 'x'.repeat(100_000)], decode: ([id]) => id },
  }),
)

function heapBytes(): number {
  globalThis.gc!()
  const { heapUsed, external } = process.memoryUsage()
  return heapUsed + external
}

for (let id = 0; id < 600; id++) await writer!.get(id)
const before = heapBytes()
for (let id = 0; id < 600; id++) await reader!.get(id)
console.log(JSON.stringify({ grownBytes: heapBytes() - before, entries: reader!.stats().entries }))
await store.close()
