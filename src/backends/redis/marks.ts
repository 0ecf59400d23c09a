import { Batcher } from '../../redis/batcher.js'
import type { RedisLink } from '../../redis/link.js'
import { ANY_TAG } from '../backend.js'
import { type Head, markOf } from './protocol.js'

/** Keeps a batch under the 3,999 arguments that some hosts allow. */
const BYTES_PER_TAG = 100

interface Question {
  readonly tags: readonly string[]
  readonly head: Head
  resolve(mark: number): void
  reject(error: unknown): void
}

/** Finds out when tags were last invalidated in one partition. One tick's questions share a command. */
export class Marks {
  private readonly batcher = new Batcher<Question>((questions) => void this.ask(questions))

  constructor(
    private readonly link: RedisLink,
    private readonly key: string,
  ) {}

  /** The number of the last run that invalidated any of the tags. It is no lower than it was at `head`. */
  async latest(tags: readonly string[], head: Head): Promise<number> {
    if (tags.includes(ANY_TAG)) return head.lastTag
    return await new Promise((resolve, reject) =>
      this.batcher.add({ tags, head, resolve, reject }, tags.length * BYTES_PER_TAG),
    )
  }

  private async ask(questions: Question[]): Promise<void> {
    const epochs = [...new Set(questions.map(({ head }) => head.epoch))]
    const args = [this.key, ...epochs]
    for (const { tags } of questions) for (const tag of tags) args.push(markOf(tag))
    try {
      const scores = (await this.link.command(this.key, 'zmscore', args)) as (string | null)[]
      let at = epochs.length
      for (const { tags, head, resolve } of questions) {
        // Marks that were trimmed are all covered by the floor. If that is gone too, any tag may have been marked.
        const floor = scores[epochs.indexOf(head.epoch)]
        let latest = typeof floor === 'string' ? -Number(floor) : head.lastTag
        for (const end = at + tags.length; at < end; at++) latest = Math.max(latest, Number(scores[at]))
        resolve(latest)
      }
    } catch (error) {
      for (const { reject } of questions) reject(error)
    }
  }
}
