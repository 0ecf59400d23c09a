import { StoreError } from '../../errors.js'
import { partitionOf, partitionTags } from '../../redis/keys.js'
import type { RedisLink } from '../../redis/link.js'
import type { Script } from '../../redis/script.js'
import { BatchedScript, PatternSpace, readFlag } from '../batched-script.js'
import { type Lifetimes, markMs, NOBODY, type SessionRecords } from './records.js'
import { CREATE, DESTROY, DESTROY_SOME, GET, NO_ROOM, ROTATE, TOUCH, UPDATE } from './scripts.js'

const OWNER_OFFSET = 14

const sessionKey = (id: string) => `s1:${id}`
const markKey = (id: string) => `u1:${id}`
const indexKey = (owner: string) => `o1:${owner}`

/** One call's keys, without the partition's prefix, and its arguments. */
type Write = readonly [keys: string[], args: string[]]

function readData(reply: unknown[], index: number): string | undefined {
  const record = reply[index]
  return typeof record === 'string' ? record.slice(record.indexOf(' ', OWNER_OFFSET) + 1) : undefined
}

export function redisSessions(link: RedisLink, name: string, lifetimes: Lifetimes): SessionRecords {
  const space = new PatternSpace(link, 'sb-session', name)
  const { idleMs, absoluteMs } = lifetimes
  const settings = [idleMs, absoluteMs, markMs(lifetimes)].map(String)

  function reader<Result>(script: Script, read: (reply: unknown[], index: number) => Result) {
    const batches = new BatchedScript<string, Result>(space, {
      script,
      settings: [String(idleMs)],
      add(id, prefix, keys) {
        keys[0] = prefix
        keys.push(prefix + sessionKey(id))
      },
      read,
    })
    return (id: string) => batches.call(id, id)
  }

  function writer(script: Script) {
    const batches = new BatchedScript<Write, unknown>(space, {
      script,
      settings,
      bytes: ([, [data = '']]) => data.length,
      add([ownKeys, ownArgs], prefix, keys, args) {
        keys[0] = prefix
        for (const key of ownKeys) keys.push(prefix + key)
        args.push(...ownArgs)
      },
      read: (reply, index) => reply[index],
    })
    return async (id: string, otherKeys: string[], ...args: string[]) => {
      const answer = await batches.call(id, [[sessionKey(id), ...otherKeys], args])
      if (answer !== NO_ROOM) return answer === 1
      throw new StoreError(
        'The session cannot grow: the server has reached maxmemory, and may not evict.',
        'full',
      )
    }
  }

  /** A rotation keeps a session in its partition's index, so it cannot slip between two rounds. */
  async function destroyAllIn(prefix: string, owner: string): Promise<number> {
    for (let total = 0; ; ) {
      const reply = await link.run(DESTROY_SOME, [prefix, prefix + indexKey(owner)], [])
      const [ended, left] = reply as [number, number]
      total += ended
      if (left === 0) return total
    }
  }

  const create = writer(CREATE)
  const update = writer(UPDATE)
  const rotate = writer(ROTATE)
  const destroy = writer(DESTROY)
  return {
    get: reader(GET, readData),
    touch: reader(TOUCH, readFlag),
    create: ({ id, owner = NOBODY, data }, isForeign) =>
      create(id, [markKey(id), indexKey(owner)], data, String(isForeign)),
    update: ({ id, owner = '', data }) => update(id, [indexKey(owner)], data),
    canRotate(id, newId) {
      const { length } = link.partitions ?? partitionTags('cluster')
      return partitionOf(id, length) === partitionOf(newId, length)
    },
    rotate: (id, newId) => rotate(id, [sessionKey(newId)]),
    destroy: (id, isForeign) => destroy(id, [markKey(id)], String(isForeign)),
    async destroyAll(owner) {
      const prefixes = await space.prefixes()
      const counts = await Promise.all(prefixes.map((prefix) => destroyAllIn(prefix, owner)))
      return counts.reduce((sum, count) => sum + count)
    },
  }
}
