import type { ThrottlerModuleOptions } from '@nestjs/throttler'
import { memoryStore } from 'stalebound'
import { Cached, StaleboundService, throttlerStorage } from 'stalebound/nest'

const stalebound = new StaleboundService()

export class Orders {
  constructor(readonly tenant: string) {}

  @Cached({
    maxStaleness: '1m',
    scope: (self) => self.tenant,
    key: ([id]) => id.toFixed(),
    tags: ([id], order, self) => [id.toFixed(), order.status, self.tenant],
    ttl: (order) => (order.status === 'open' ? '5s' : '1m'),
  })
  async find(id: number, _withLines = false) {
    return { id, status: 'open' }
  }

  @Cached({ maxStaleness: '1m' })
  async generic<Row>(row: Row): Promise<Row> {
    return row
  }

  // @ts-expect-error: its callers would get a promise
  @Cached({ maxStaleness: '1m' })
  count() {
    return 1
  }

  // @ts-expect-error: there is no such field
  @Cached({ maxStaleness: '1m', scope: (self) => self.tenantId })
  async list() {}

  async change(id: number): Promise<string> {
    await stalebound.of(this, 'find').invalidate(id)
    return await stalebound.of(this, 'find').write([id, true], async () => 'changed')
  }

  async mistakes() {
    // @ts-expect-error: the id is a number
    await stalebound.of(this, 'find').invalidate('7')
    // @ts-expect-error: there is no such method
    stalebound.of(this, 'fnd')
  }
}

export const throttling: ThrottlerModuleOptions = {
  throttlers: [],
  storage: throttlerStorage({ store: memoryStore(), name: 'api' }),
}
