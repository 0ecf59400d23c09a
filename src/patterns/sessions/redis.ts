import { partitionOf, partitionTags } from '../../redis/keys.js'
import type { RedisLink } from '../../redis/link.js'
import type { Script } from '../../redis/script.js'
import { BatchedScript, PatternSpace, readFlag } from '../batched-script.js'
import { type Lifetimes, markMs, NOBODY, type SessionRecords } from './records.js'
import { CREATE, DESTROY, DESTROY_SOME, GET, ROTATE, TOUCH, UPDATE } from './scripts.js'

const OWNER_OFFSET = 14

function readData(reply: unknown[], index: number): string | undefined {
  const record = reply[index]
  return typeof record === 'string' ? record.slice(record.indexOf(' ', OWNER_OFFSET) + 1) : undefined
}

export function redisSessions(link: RedisLink, name: string, lifetimes: Lifetimes): SessionRecords {
  link.warnUnlessNoEviction('sessions')
  const space = new PatternSpace(link, 'sb-session', name)
  const { idleMs, absoluteMs } = lifetimes
  const settings = [idleMs, absoluteMs, markMs(lifetimes)].map(String)

  function reader<Result>(script: Script, read: (reply: unknown[], index: number) => Result) {
    const batches = new BatchedScript<string, Result>(space, {
      script,
      settings: [String(idleMs)],
      add: (id, prefix, keys) => keys.push(`${prefix}s1:${id}`),
      read,
    })
    return (id: string) => batches.call(id, id)
  }

  function writer(script: Script) {
    const batches = new BatchedScript<string[], boolean>(space, {
      script,
      settings,
      effectMs: idleMs,
      add(input, prefix, keys, args) {
        keys[0] = prefix
        args.push(...input)
      },
      read: readFlag,
    })
    return (id: string, ...rest: string[]) => batches.call(id, [id, ...rest])
  }

  /** A rotation keeps a session in its partition's index, so it cannot slip between two rounds. */
  async function destroyAllIn(prefix: string, owner: string): Promise<number> {
    for (let total = 0; ; ) {
      const reply = await space.receipts.run(DESTROY_SOME, prefix, [prefix], [...settings, owner], idleMs)
      const [ended, left] = reply as [number, number]
      total += ended
      if (left === 0) return total
    }
  }

  const create = writer(CREATE)
  const update = writer(UPDATE)
  const destroy = writer(DESTROY)
  return {
    get: reader(GET, readData),
    touch: reader(TOUCH, readFlag),
    create: ({ id, owner = NOBODY, data }, isForeign) => create(id, owner, data, String(isForeign)),
    update: ({ id, owner = '', data }) => update(id, owner, data),
    canRotate(id, newId) {
      const { length } = partitionTags(link.topology ?? 'cluster')
      return partitionOf(id, length) === partitionOf(newId, length)
    },
    rotate: writer(ROTATE),
    destroy: (id, isForeign) => destroy(id, String(isForeign)),
    async destroyAll(owner) {
      const prefixes = space.prefixes(link.topology ?? (await link.ready()))
      const counts = await Promise.all(prefixes.map((prefix) => destroyAllIn(prefix, owner)))
      return counts.reduce((sum, count) => sum + count)
    },
  }
}
