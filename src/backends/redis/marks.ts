import { Batcher } from '../../redis/batcher.js'
import type { RedisLink } from '../../redis/link.js'
import { ANY_TAG } from '../tags.js'
import { type Head, isCommitted, markOf, timeOf } from './protocol.js'

/** Keeps a batch under the 3,999 arguments that some hosts allow. */
const BYTES_PER_TAG = 100

/** The last invalidation of any of some tags: its run's number, and the time that windows count from. */
export interface Mark {
  readonly id: number
  readonly changedAt: number
}

export const NO_MARK: Mark = { id: 0, changedAt: 0 }

interface Question {
  readonly tags: readonly string[]
  readonly head: Head
  readonly commitWindowMs: number
  resolve(mark: Mark): void
  reject(error: unknown): void
}

/** Finds out when tags were last invalidated in one partition. One tick's questions share a command. */
export class Marks {
  private readonly batcher = new Batcher<Question>((questions) => void this.ask(questions))

  constructor(
    private readonly link: RedisLink,
    private readonly key: string,
  ) {}

  /** It is no earlier than it was at `head`. */
  async latest(tags: readonly string[], head: Head, commitWindowMs: number): Promise<Mark> {
    if (tags.includes(ANY_TAG)) return { id: head.lastTag, changedAt: timeOf(head.lastTag) }
    return await new Promise((resolve, reject) =>
      this.batcher.add({ tags, head, commitWindowMs, resolve, reject }, tags.length * BYTES_PER_TAG),
    )
  }

  private async ask(questions: Question[]): Promise<void> {
    const epochs = [...new Set(questions.map(({ head }) => head.epoch))]
    const args = [this.key, ...epochs]
    for (const { tags } of questions) for (const tag of tags) args.push(markOf(tag))
    try {
      const scores = (await this.link.command(this.key, 'zmscore', args)) as (string | null)[]
      let at = epochs.length
      for (const { tags, head, commitWindowMs, resolve } of questions) {
        // Marks that were trimmed are all covered by the floor. If that is gone too, any tag may have been marked.
        const floor = scores[epochs.indexOf(head.epoch)]
        let id = typeof floor === 'string' ? -Number(floor) : head.lastTag
        let changedAt = timeOf(id)
        for (const end = at + tags.length; at < end; at++) {
          const score = Number(scores[at])
          id = Math.max(id, score)
          changedAt = Math.max(changedAt, timeOf(score) - (isCommitted(score) ? commitWindowMs : 0))
        }
        resolve({ id, changedAt })
      }
    } catch (error) {
      for (const { reject } of questions) reject(error)
    }
  }
}
