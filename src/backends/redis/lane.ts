import type { TableKey } from '../../memory/table.js'
import { Batcher, ReplySize } from '../../redis/batcher.js'
import type { RedisLink } from '../../redis/link.js'
import type { BackendHost, Page, Peek, ResourceFacts, Soon, Trust } from '../backend.js'
import { CLOCK_TOLERANCE_MS, READING_LIFE_MS } from './limits.js'
import { type Mark, NO_MARK } from './marks.js'
import { Operation, type Partition } from './partition.js'
import {
  type Head,
  ledgerKey,
  parsePage,
  type Reply,
  resourcePrefix,
  type Step,
  StoredValue,
  type Subject,
  timeOf,
} from './protocol.js'

const NOTHING: Peek = { kind: 'missing', id: 0 }
export const UNAVAILABLE = { kind: 'unavailable' } as const

interface PendingPeek {
  readonly key: TableKey
  resolve(peek: Peek | Promise<Peek>): void
}

/** What all values of one `MGET` are judged by. */
interface Evidence {
  readonly head: Head
  /** The script's last word on the resource. */
  readonly about: Reply
  readonly page: Page | undefined
  readonly toLocal: number
  readonly trust: Trust | undefined
}

/** One resource in one partition. It reads values with `MGET`, and judges whether they have been invalidated. */
export class Lane {
  private readonly prefix: string
  private readonly batcher = new Batcher<PendingPeek>((peeks) => void this.read(peeks))
  private readonly replySize = new ReplySize()
  /** The peeks that have not been sent, which a later one for the same key can share. */
  private gathering = new Map<TableKey, Promise<Peek>>()

  constructor(
    readonly partition: Partition,
    private readonly facts: ResourceFacts,
    readonly subject: Subject,
    private readonly host: BackendHost,
    private readonly link: RedisLink,
  ) {
    this.prefix = resourcePrefix(partition.keys.head, facts.name)
  }

  redisKey(key: TableKey, version = this.subject.version): string {
    return this.prefix + (typeof key === 'number' ? key : this.link.escapeKey(key)) + version
  }

  /** How long the resource's readers need a change remembered, as far as this cache knows. */
  get sharedWindowMs(): number {
    return this.partition.lastReplies.get(this.subject)?.sharedWindowMs ?? this.subject.windowMs
  }

  send(redisKey: string, step: Step): Promise<Reply> {
    return this.partition.submit(new Operation(this.subject, redisKey, step))
  }

  peek(key: TableKey): Promise<Peek> {
    let peek = this.gathering.get(key)
    if (peek) return peek
    let resolve!: PendingPeek['resolve']
    peek = new Promise((settle) => {
      resolve = settle
    })
    this.gathering.set(key, peek)
    this.batcher.add({ key, resolve }, this.replySize.estimate)
    return peek
  }

  /** When the key or its resource last changed, by the server's clock. `changedAt` is from the key's string. */
  changeTime(about: Reply, changedAt: number): number {
    return Math.max(changedAt, timeOf(Math.max(about.clearedAt, about.unknownBefore)))
  }

  /** Asks only if some tag was invalidated after the load started, or within the window before. */
  markOn(tags: readonly string[] | undefined, since: number, windowMs: number, head: Head): Soon<Mark> {
    if (tags === undefined || since > timeOf(head.lastTag) + windowMs + CLOCK_TOLERANCE_MS) return NO_MARK
    return this.partition.marks.latest(tags, head, this.facts.commitWindowMs)
  }

  private async read(peeks: PendingPeek[]): Promise<void> {
    const { partition, subject } = this
    this.gathering = new Map()
    const keys = ['']
    for (const { key } of peeks) keys.push(this.redisKey(key))
    const ledgerName = this.facts.follower?.ledgerName
    if (ledgerName !== undefined) keys.push(ledgerKey(partition.keys.head, ledgerName))
    try {
      let about = partition.lastReplies.get(subject)
      const fetching = partition.read(keys)
      if (about === undefined || partition.clock.ageMs > READING_LIFE_MS) {
        ;[about] = await Promise.all([partition.sync(subject), fetching])
      }
      const { head, texts, isChecked } = await fetching
      const pageText = ledgerName === undefined ? undefined : texts.pop()
      this.replySize.observe(texts)
      const values = texts.map((text, i) => (i === 0 || text === null ? undefined : new StoredValue(text)))
      if (
        values.some(Boolean) &&
        !(isChecked && this.explains(about, head, [...values, parsePage(pageText, head)]))
      )
        about = await partition.sync(subject)
      const page = pageText ? partition.pageOf(pageText, head) : undefined
      const evidence = {
        head,
        about,
        page,
        toLocal: partition.toLocal(),
        trust: partition.coherence?.trustFor(head),
      }
      for (let i = 0; i < peeks.length; i++) {
        const { key, resolve } = peeks[i] as PendingPeek
        const value = values[i + 1]
        resolve(value ? this.judge(key, value, evidence) : NOTHING)
      }
    } catch {
      for (const { resolve } of peeks) resolve(UNAVAILABLE)
    }
  }

  /** Whether the script's last reply is recent enough to judge these values and this page by. */
  private explains(about: Reply, head: Head, stored: ({ id: number } | undefined)[]): boolean {
    if (about.head.epoch !== head.epoch || about.head.lastClear < head.lastClear) return false
    // The server's clock may have stepped forward since it was read, and what came later would then look younger.
    const { datesUntil } = this.partition.clock
    return !stored.some((each) => each && timeOf(each.id) > datesUntil)
  }

  private judge(key: TableKey, value: StoredValue, evidence: Evidence): Peek | Promise<Peek> {
    const { head, about } = evidence
    const { id, epoch, extras } = value
    const keepsEarlierServers = this.host.afterFailover === 'keep' && !this.facts.isStrong
    const oldestValid = Math.max(about.clearedAt, keepsEarlierServers ? 0 : this.partition.serverSince)
    // A later reply may have been taken in first. If that began an epoch, the value cannot be dated by its clock.
    const isOfThisEpoch = epoch === head.epoch && epoch === about.head.epoch && epoch === this.partition.epoch
    if (!isOfThisEpoch || id <= oldestValid) return { kind: 'missing', id }
    if (extras === undefined) {
      // The claim that follows reports what is foreign from its start.
      if (!value.isForeign) this.facts.foundBadEntry(key)
      return { kind: 'missing', id }
    }
    const mark = this.markOn(extras.tags, value.since, value.windowMs, head)
    return mark instanceof Promise
      ? this.judgeLater(value, mark, evidence)
      : this.judgeBy(value, mark, evidence)
  }

  private judgeLater(value: StoredValue, marking: Promise<Mark>, evidence: Evidence): Promise<Peek> {
    return marking.then(
      (mark) => this.judgeBy(value, mark, evidence),
      () => UNAVAILABLE,
    )
  }

  private judgeBy(value: StoredValue, mark: Mark, { about, toLocal, trust, page }: Evidence): Peek {
    const { id, text, leadMs, windowMs, extras = {} } = value
    if (mark.id >= id) return { kind: 'missing', id }
    const { tags, note = '', inheritedMs = 0, isStale = false, boundMs, endMs, proofId } = extras
    const since = value.since + toLocal
    return {
      kind: 'found',
      id,
      text,
      decoded: undefined,
      since,
      inheritedMs,
      expiresAt: since + value.ttlMs,
      boundUntil: since + (boundMs ?? Infinity),
      endsAt: since + (endMs ?? Infinity),
      leadMs,
      windowMs,
      isStale,
      tags,
      note,
      proof: proofId ? { proofId, provableTo: since + value.provableMs, loadMs: value.loadMs } : undefined,
      page,
      trust,
      changedAt: Math.max(this.changeTime(about, value.changedAt), mark.changedAt) + toLocal,
    }
  }
}
