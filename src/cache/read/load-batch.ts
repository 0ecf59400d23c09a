import { Load } from './load.js'
import type { Request } from './request.js'
import type { Source } from './source.js'

/** Gathers the misses of one `getMany`, and calls `loadMany` once each of its keys is known to hit or miss. */
export class LoadBatch {
  private readonly undecided = new Set<Request>()
  private gathering: Load | undefined = undefined
  private refreshBatch: LoadBatch | undefined = undefined

  constructor(private readonly source: Source) {}

  /** Refreshes go in a call of their own, so that no caller waits for them. */
  get refreshes(): LoadBatch {
    this.refreshBatch ??= new LoadBatch(this.source)
    return this.refreshBatch
  }

  expect(request: Request): void {
    this.undecided.add(request)
  }

  /** The read has its answer, or waits for another's load. The batch does not wait for it. */
  excuse(request: Request): void {
    if (this.undecided.delete(request)) this.plan()
  }

  add(request: Request): Load {
    this.gathering ??= new Load(this.source, [], true)
    this.gathering.requests.push(request)
    this.undecided.delete(request)
    this.plan()
    return this.gathering
  }

  /** Not at once, since `getMany` may have more keys to start. */
  private plan(): void {
    if (this.undecided.size === 0 && this.gathering) void Promise.resolve().then(this.submit)
  }

  private readonly submit = (): void => {
    const load = this.gathering
    if (load === undefined || this.undecided.size > 0) return
    this.gathering = undefined
    this.source.submit(load)
  }
}
