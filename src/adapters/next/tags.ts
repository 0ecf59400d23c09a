import type { Cache, Resource, TagHistory } from '../../index.js'
import type { Settings } from './options.js'

/** Leaves room for a prefix within the cache's limit. A path's tag can be of any length, and those that start alike then go together. */
const LONGEST_TAG = 900
const ESCAPED_CHARACTERS = /(?:%[89A-F][0-9A-F])+/g

/** A stale entry is served while Next.js renders the next one. An expired one is a miss. */
export type Freshness = 'fresh' | 'stale' | 'expired'

/** Next's profile for a revalidation. Without one, entries expire at once. */
export type Durations = { expire?: number | undefined } | undefined

/** When some work began, and the present, by the store's time. */
export interface Span {
  readonly startedAt: number
  readonly now: number
}

/** The terms of a tag's last revalidation that left entries stale. */
interface Grace {
  /** How long they may still be served. */
  readonly ms: number
  /** The tag's last expiry before that, whose own mark the revalidation replaced. */
  readonly expiredAt: number
}

function unescaped(text: string): string {
  try {
    return decodeURIComponent(text)
  } catch {
    return text
  }
}

function nameOf(tag: string): string {
  const name = tag.includes('%') ? tag.replace(ESCAPED_CHARACTERS, unescaped) : tag
  return name.length > LONGEST_TAG ? name.slice(0, LONGEST_TAG) : name
}

/** Next's tags as the cache's: spelled as the application wrote them, and short enough. */
export const tagNames = (tags: readonly string[] = []) => tags.filter(Boolean).map(nameOf)

const staleMark = (tag: string) => `_N_STALE_${tag}`
const expiredMark = (tag: string) => `_N_EXPIRED_${tag}`

/**
 * Next's two kinds of revalidation, as invalidations. Each marks the tag itself, which is all that resources and
 * fresh entries look at, and then a second tag that tells the kind. The tag marked alone, as by
 * `cache.invalidateTag`, has expired.
 */
export class Tags {
  private readonly cache: Cache
  private readonly windowMs: number
  private readonly graces: Resource<string, Grace | undefined>

  constructor(name: string, { cache, keepMs, windowMs }: Settings) {
    this.cache = cache
    this.windowMs = windowMs
    this.graces = cache.resource<string, Grace | undefined>(`${name}:grace`, {
      maxStaleness: { milliseconds: keepMs },
      load: () => undefined,
      jitter: 'off',
    })
  }

  /** Rejects if the store has not confirmed it. The cache then goes on trying. */
  async revalidate(tag: string, durations: Durations): Promise<void> {
    const graceMs = durations ? (durations.expire ?? Infinity) * 1000 : 0
    const hasGrace = graceMs > 0 && (await this.grantGrace(tag, graceMs))
    const kind = hasGrace ? staleMark(tag) : expiredMark(tag)
    await Promise.all([this.cache.invalidateTag(tag), this.cache.invalidateTag(kind)])
  }

  /** Rejects if the store cannot tell. */
  async judge(tags: readonly string[], span: Span): Promise<Freshness> {
    const histories = await this.cache.tagHistory(tags)
    let freshness: Freshness = 'fresh'
    for (let i = 0; i < tags.length; i++) {
      const { invalidatedAt, knownSince } = histories[i] as TagHistory
      if (span.startedAt <= knownSince) return 'expired'
      if (!this.outdates(invalidatedAt, span)) continue
      const { expiredAt, staleUntil } = await this.termsOf(tags[i] as string)
      if (this.outdates(expiredAt, span) || span.now >= staleUntil) return 'expired'
      freshness = 'stale'
    }
    return freshness
  }

  /**
   * Work that began just after an invalidation may have read a row that was not committed yet, or a near copy that
   * had not heard. So it lasts one commit window, as a resource's value does.
   */
  private outdates(invalidatedAt: number, { startedAt, now }: Span): boolean {
    const { windowMs } = this
    return startedAt <= invalidatedAt || (startedAt < invalidatedAt + windowMs && now >= startedAt + windowMs)
  }

  private async termsOf(tag: string) {
    const [histories, grace] = await Promise.all([
      this.cache.tagHistory([tag, staleMark(tag), expiredMark(tag)]),
      this.graces.peek(tag),
    ])
    const [any, stale, expired] = histories.map(({ invalidatedAt }) => invalidatedAt) as [
      number,
      number,
      number,
    ]
    return {
      expiredAt: Math.max(any > stale ? any : -Infinity, expired, grace?.value?.expiredAt ?? -Infinity),
      staleUntil: grace?.value ? stale + grace.value.ms : -Infinity,
    }
  }

  /** False if the store is away. The tag then expires instead. */
  private async grantGrace(tag: string, ms: number): Promise<boolean> {
    try {
      const { expiredAt } = await this.termsOf(tag)
      await this.graces.set(tag, { ms, expiredAt })
      return true
    } catch {
      return false
    }
  }
}
