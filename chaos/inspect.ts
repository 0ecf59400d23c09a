import type { ServerNode } from '../test/support/servers.js'

export async function infoField({ admin }: ServerNode, section: string, name: string): Promise<string> {
  return new RegExp(`^${name}:(.*)$`, 'm').exec(await admin.info(section))?.[1] ?? ''
}

/** A hash goes with its last field, so it needs no TTL of its own if each field has one. */
async function isImmortal({ admin }: ServerNode, key: string): Promise<boolean> {
  if ((await admin.pttl(key)) !== -1) return false
  if ((await admin.type(key)) !== 'hash') return true
  const fields = await admin.hkeys(key)
  if (fields.length === 0) return false
  return ((await admin.call('hpttl', key, 'fields', fields.length, ...fields)) as number[]).includes(-1)
}

/** Names the keys that would stay for good, if there are any. */
export async function describeImmortalKeys(node: ServerNode): Promise<string | undefined> {
  const [, keys, expires] = /keys=(\d+),expires=(\d+)/.exec(await infoField(node, 'keyspace', 'db0')) ?? []
  if (keys === expires || !(await node.isPrimary())) return undefined
  const names = await node.admin.keys('*')
  const verdicts = await Promise.all(names.map((name) => isImmortal(node, name)))
  const immortal = names.filter((_, i) => verdicts[i])
  if (immortal.length === 0) return undefined
  return `${immortal.length} keys have no TTL: ${immortal.slice(0, 5).join(', ')}`
}

/** What docs/redis.md allows a partition's records. The log is trimmed 64 batches late, and the holds are the workload's. */
const RECORD_LIMITS = [
  { ending: 'marks', command: 'zcard', most: 50_001 },
  { ending: 'log', command: 'llen', most: 1024 + 64 },
  { ending: 'state', command: 'hlen', most: 5000 },
]
/** The workload's keys are fixed, or expire within seconds. */
const MOST_KEYS = 10_000

/** Names what has outgrown its bound, if anything has. */
export async function describeOvergrowth({ admin }: ServerNode): Promise<string | undefined> {
  const names = await admin.keys('*')
  if (names.length > MOST_KEYS) return `The server has ${names.length} keys.`
  for (const { ending, command, most } of RECORD_LIMITS) {
    for (const name of names.filter((each) => each.endsWith(`}:${ending}`))) {
      // A replica answers with a redirection, and its primary is asked in its turn.
      const size = Number(await admin.call(command, name).catch(() => 0))
      if (size > most) return `${name} has ${size} members, and may have ${most}.`
    }
  }
  return undefined
}
