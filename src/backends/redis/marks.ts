import { Batcher } from '../../redis/batcher.js'
import type { RedisLink } from '../../redis/link.js'
import type { Soon } from '../backend.js'
import { ANY_TAG } from '../tags.js'
import { type Head, isCommitted, markOf, timeOf } from './protocol.js'

/** Keeps a batch under the 3,999 arguments that some hosts allow. */
const BYTES_PER_TAG = 100
const MAX_REMEMBERED = 10_000

/** The last invalidation of any of some tags: its run's number, and the time that windows count from. */
export interface Mark {
  readonly id: number
  readonly changedAt: number
}

export const NO_MARK: Mark = { id: 0, changedAt: 0 }

/** What has been read of the marks since the partition's head last showed a new one. */
interface Scores {
  readonly head: Head
  /** Marks that were trimmed are all covered by this. */
  floor: number
  readonly byName: Map<string, number>
}

interface Question {
  readonly names: readonly string[]
  readonly scores: Scores
  resolve(): void
  reject(error: unknown): void
}

/** Finds out when tags were last invalidated in one partition. One tick's questions share a command. */
export class Marks {
  private readonly batcher = new Batcher<Question>((questions) => void this.ask(questions))
  private scores: Scores | undefined = undefined

  constructor(
    private readonly link: RedisLink,
    private readonly key: string,
  ) {}

  /** It is no earlier than it was at `head`. */
  latest(tags: readonly string[], head: Head, commitWindowMs: number): Soon<Mark> {
    if (tags.includes(ANY_TAG)) return { id: head.lastTag, changedAt: timeOf(head.lastTag) }
    const scores = this.scoresAt(head)
    const names = tags.map(markOf)
    if (names.every((name) => scores.byName.has(name))) return latestOf(names, scores, commitWindowMs)
    return new Promise<void>((resolve, reject) =>
      this.batcher.add({ names, scores, resolve, reject }, names.length * BYTES_PER_TAG),
    ).then(() => latestOf(names, scores, commitWindowMs))
  }

  private scoresAt(head: Head): Scores {
    const { scores } = this
    const isCurrent = scores?.head.epoch === head.epoch && scores.head.lastTag === head.lastTag
    if (isCurrent && scores.byName.size < MAX_REMEMBERED) return scores
    this.scores = { head, floor: 0, byName: new Map() }
    return this.scores
  }

  private async ask(questions: Question[]): Promise<void> {
    const epochs = [...new Set(questions.map(({ scores }) => scores.head.epoch))]
    const args = [this.key, ...epochs]
    for (const { names } of questions) args.push(...names)
    try {
      const reply = (await this.link.command(this.key, 'zmscore', args)) as (string | null)[]
      let at = epochs.length
      for (const { names, scores, resolve } of questions) {
        // If the floor is gone too, any tag may have been marked.
        const floor = reply[epochs.indexOf(scores.head.epoch)]
        scores.floor = Math.max(
          scores.floor,
          typeof floor === 'string' ? -Number(floor) : scores.head.lastTag,
        )
        for (const name of names) scores.byName.set(name, Number(reply[at++]))
        resolve()
      }
    } catch (error) {
      for (const { reject } of questions) reject(error)
    }
  }
}

function latestOf(names: readonly string[], { floor, byName }: Scores, commitWindowMs: number): Mark {
  let id = floor
  let changedAt = timeOf(floor)
  for (const name of names) {
    const score = byName.get(name) as number
    id = Math.max(id, score)
    changedAt = Math.max(changedAt, timeOf(score) - (isCommitted(score) ? commitWindowMs : 0))
  }
  return { id, changedAt }
}
