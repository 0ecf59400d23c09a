// Keys start with sb-session:NAME:{TAG}:, and the 1 in each is the format version. ID and OWNER are SHA-256 digests.
//   s1:ID     The absolute deadline, the owner and the data. It expires with the session.
//   o1:OWNER  A sorted set of the owner's sessions under this tag. It expires at the last of their deadlines.
//   u1:ID     The mark that a framework's id has been used. It lasts for `absolute` plus `idle`.
// A Cluster has 16 tags. `rotate` draws ids until one falls under the session's tag, which costs 4 of its 256 bits.
import { StoreError } from '../../errors.js'
import { partitionOf, partitionTags } from '../../redis/keys.js'
import type { RedisLink } from '../../redis/link.js'
import type { Script } from '../../redis/script.js'
import { type Partition, PatternSpace, type Plan, readFlag } from '../space.js'
import { type Lifetimes, markMs, NOBODY, type SessionRecords } from './records.js'
import { CREATE, DESTROY, DESTROY_SOME, GET, NO_ROOM, RESTART, ROTATE, TOUCH, UPDATE } from './scripts.js'

const OWNER_OFFSET = 14

const sessionKey = (id: string) => `s1:${id}`
const markKey = (id: string) => `u1:${id}`
const indexKey = (owner: string) => `o1:${owner}`

/** One call's keys, without the partition's prefix, and its arguments. */
type Write = { readonly keys: string[]; readonly args: string[] }

function readData(reply: unknown[], index: number): string | undefined {
  const record = reply[index]
  return typeof record === 'string' ? record.slice(record.indexOf(' ', OWNER_OFFSET) + 1) : undefined
}

/** A rotation keeps a session in its partition's index, so it cannot slip between two rounds. */
async function destroyAllIn(partition: Partition, owner: string): Promise<number> {
  const { prefix } = partition
  for (let total = 0; ; ) {
    const reply = await partition.run(DESTROY_SOME, [prefix, prefix + indexKey(owner)], [])
    const [ended, left] = reply as [number, number]
    total += ended
    if (left === 0) return total
  }
}

export function redisSessions(link: RedisLink, name: string, lifetimes: Lifetimes): SessionRecords {
  const space = new PatternSpace(link, 'sb-session', name)
  const settings = [lifetimes.idleMs, lifetimes.absoluteMs, markMs(lifetimes)].map(String)
  const idleOnly = settings.slice(0, 1)

  function reader<Result>(script: Script, read: Plan<undefined, Result>['read']) {
    const plan: Plan<undefined, Result> = {
      script,
      request(calls, prefix) {
        const keys = [prefix + indexKey('')]
        const start = prefix + sessionKey('')
        for (const { key } of calls) keys.push(start + key)
        return [keys, idleOnly]
      },
      read,
    }
    return (id: string) => space.call(plan, id, undefined)
  }

  function writer(script: Script) {
    const plan: Plan<Write, unknown> = {
      script,
      request: (calls, prefix) => [
        [indexKey(''), ...calls.flatMap(({ input }) => input.keys)].map((key) => prefix + key),
        settings.concat(...calls.map(({ input }) => input.args)),
      ],
      read: (reply, index) => reply[index],
    }
    return async (id: string, otherKeys: string[], ...args: string[]) => {
      const answer = await space.call(
        plan,
        id,
        { keys: [sessionKey(id), ...otherKeys], args },
        args[0]?.length,
      )
      if (answer !== NO_ROOM) return answer === 1
      throw new StoreError(
        'The session cannot grow: the server has reached maxmemory, and may not evict.',
        'full',
      )
    }
  }

  const create = writer(CREATE)
  const update = writer(UPDATE)
  const restart = writer(RESTART)
  const rotate = writer(ROTATE)
  const destroy = writer(DESTROY)
  return {
    get: reader(GET, readData),
    touch: reader(TOUCH, readFlag),
    create: ({ id, owner = NOBODY, data }, isForeign) =>
      create(id, [markKey(id), indexKey(owner)], data, owner, String(isForeign)),
    update: ({ id, owner = '', data }) => update(id, [indexKey(owner)], data, owner),
    restart: (id) => restart(id, [markKey(id)]),
    canRotate(id, newId) {
      const { length } = link.partitions ?? partitionTags('cluster')
      return partitionOf(id, length) === partitionOf(newId, length)
    },
    rotate: (id, newId) => rotate(id, [sessionKey(newId)]),
    destroy: (id, isForeign) => destroy(id, [markKey(id)], String(isForeign)),
    async destroyAll(owner) {
      const counts = await space.everywhere((partition) => destroyAllIn(partition, owner))
      return counts.reduce((sum, count) => sum + count)
    },
  }
}
