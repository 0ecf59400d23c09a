import { atEndOfTurn } from '../../time/clock.js'
import { plainKeyOf } from '../keys.js'
import { Load } from './load.js'
import type { Request } from './request.js'
import type { Source } from './source.js'

/**
 * Gathers the misses of one `getMany`, or of all callers in one turn, and calls `loadMany` once each of its keys
 * is known to hit or miss.
 */
export class LoadBatch {
  private readonly undecided = new Set<Request>()
  private gathering: Load[] = []
  /** For a shared batch with the `key` option: how many different keys each argument has had so far. */
  private readonly keysByArgument = new Map<unknown, number>()
  private refreshBatch: LoadBatch | undefined = undefined
  /** Whether more reads may still come. */
  isOpen: boolean

  constructor(
    private readonly source: Source,
    private readonly kind: 'many' | 'shared',
  ) {
    this.isOpen = kind === 'shared'
    if (!this.isOpen) return
    atEndOfTurn(() => {
      this.isOpen = false
      this.submit()
    })
  }

  /** Refreshes go in a call of their own, so that no caller waits for them. */
  get refreshes(): LoadBatch {
    this.refreshBatch ??= new LoadBatch(this.source, this.kind)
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
    const { gathering, source } = this
    let position = Math.max(gathering.length - 1, this.firstPositionFor(request))
    if ((gathering[position]?.requests.length ?? 0) >= source.settings.maxBatchSize) position++
    const load = gathering[position] ?? new Load(source, [], this.kind)
    gathering[position] = load
    load.requests.push(request)
    this.noteArgument(request, position)
    this.undecided.delete(request)
    this.plan()
    return load
  }

  /** Equal arguments with different keys are different tenants', and one call could not tell them apart. */
  private firstPositionFor(request: Request): number {
    return this.hasOwnKeys ? (this.keysByArgument.get(this.nameOf(request)) ?? 0) : 0
  }

  private noteArgument(request: Request, position: number): void {
    if (this.hasOwnKeys) this.keysByArgument.set(this.nameOf(request), position + 1)
  }

  private get hasOwnKeys(): boolean {
    return this.kind === 'shared' && this.source.settings.key !== undefined
  }

  private nameOf({ arg }: Request): unknown {
    try {
      return plainKeyOf(this.source.settings, arg)
    } catch {
      return arg
    }
  }

  /** Not at once, since `getMany` may have more keys to start. */
  private plan(): void {
    if (this.isReady()) void Promise.resolve().then(this.submit)
  }

  private isReady(): boolean {
    return !this.isOpen && this.undecided.size === 0 && this.gathering.length > 0
  }

  private readonly submit = (): void => {
    if (!this.isReady()) return
    this.keysByArgument.clear()
    for (const load of this.gathering.splice(0)) this.source.submit(load)
  }
}
