import type { Clock } from '../../time/clock.js'
import type { Drops, Ledger, Page } from '../backend.js'

const NO_DROPS: Drops = { keys: [], tags: new Set() }

/** One cache's ledger in process. Its drops reach every copy at once, so its one page always speaks for them. */
export class MemoryLedger implements Ledger {
  readonly parts = 1
  private page: Page = { part: 0, id: 0, text: '', toLocal: 0 }

  constructor(
    readonly name: string,
    private readonly clock: Clock,
    /** Gives the write's id. */
    private readonly drop: (drops: Drops) => number,
  ) {}

  async read(): Promise<Page[]> {
    return [this.page]
  }

  timeIn(): number {
    return this.clock.now()
  }

  async write(page: Page, text: string, _until: number, drops = NO_DROPS): Promise<Page | undefined> {
    if (page !== this.page) return undefined
    this.page = { ...page, id: this.drop(drops), text }
    return this.page
  }

  heardBy(): Page {
    return this.page
  }
}
