import type { BackendHost } from '../backends/backend.js'
import { ignore } from '../ignore.js'
import { escapeName } from '../redis/keys.js'
import type { RedisLink } from '../redis/link.js'
import { luaScript } from '../redis/script.js'
import { steadyNow } from '../time/clock.js'
import { boardKeys, MAX_POSTS, type Registration } from './boards.js'
import { parsePost } from './posts.js'

/** The readers may start, or gain a `key`, after the worker has started. */
const CHECK_EVERY_MS = 60_000

const READ_TEXTS = luaScript(`return redis.call('HMGET', KEYS[1], unpack(ARGV))`, { readsTime: false })

/**
 * Warns a worker that has no `key` if the registry says that its readers have one. It is no error, since the
 * worker may be passing the very keys that their function gives.
 */
export class KeyCheck {
  private readonly resources = new Set<string>()
  private dueAt = -Infinity

  constructor(
    private readonly link: RedisLink,
    private readonly host: BackendHost,
  ) {}

  add(resource: string): void {
    if (this.resources.has(resource) || this.resources.size >= MAX_POSTS) return
    this.resources.add(resource)
    this.dueAt = -Infinity
  }

  /** It goes with a request, and not on a timer, which a short script would not wait for. */
  runIfDue(): void {
    const hashTag = this.link.partitions?.[0]
    if (hashTag === undefined || steadyNow() < this.dueAt) return
    this.dueAt = steadyNow() + CHECK_EVERY_MS
    this.run(hashTag).catch(ignore)
  }

  private async run(hashTag: string): Promise<void> {
    const { link, host } = this
    const names = [...this.resources]
    const [registry] = boardKeys(link, host.namespace as string, hashTag).registry
    const texts = (await link.runQuietly(READ_TEXTS, [registry], names.map(escapeName))) as unknown[]
    for (const name of names.filter((_, i) => parsePost<Registration>(texts[i])?.isKeyed)) {
      host.warn(
        'MISSING_KEY',
        `The resource ${JSON.stringify(name)} has a \`key\` function where it is read, and none here, so an ` +
          'invalidation from here may drop nothing. Give it the same `key`.',
        name,
      )
    }
  }
}
