import { Injectable, Module } from '@nestjs/common'
import { Test } from '@nestjs/testing'
import { StaleboundModule, StaleboundService } from 'stalebound/nest'
import { redisStore } from 'stalebound/redis'
import { expect, test } from 'vitest'
import { useStores } from '../support.js'
import { startApp } from './support.js'

const stores = useStores()
const open = () => redisStore(stores.server().url, { timeout: '20s' })

@Module({ providers: [{ provide: 'namespace', useValue: 'shop' }], exports: ['namespace'] })
class Settings {}

const fromFactory = () =>
  StaleboundModule.forRootAsync({
    imports: [Settings],
    inject: ['namespace'],
    useFactory: async (namespace) => ({ store: open(), namespace }),
  })

test.each([
  ['forRootAsync', fromFactory],
  ['a store function', () => StaleboundModule.forRoot({ store: open, namespace: 'shop' })],
])(
  "with %s, any module can inject the service, and the store closes after that module's hooks",
  async (_, root) => {
    @Injectable()
    class Jobs {
      hasFlushed = false
      constructor(readonly stalebound: StaleboundService) {}
      async onApplicationShutdown() {
        await this.stalebound.cache.invalidateTag('jobs')
        this.hasFlushed = true
      }
    }
    @Module({ providers: [Jobs] })
    class Feature {}
    const app = await (await Test.createTestingModule({ imports: [root(), Feature] }).compile()).init()
    const jobs = app.get(Jobs)
    expect(await jobs.stalebound.checkHealth()).toEqual({ stalebound: { status: 'up' } })
    await app.close()
    expect(jobs.hasFlushed).toBe(true)
    await expect(jobs.stalebound.cache.invalidateTag('jobs')).rejects.toThrow('The cache is closed.')
    await expect(jobs.stalebound.store.ping()).rejects.toThrow('The store is closed.')
  },
)

test('a store that was made outside stays open for the next application', async () => {
  const store = stores.open('redis')
  await (await startApp({}, { store, namespace: 'shop' })).close()
  await expect(store.ping()).resolves.toBeUndefined()
})

test('it starts while Redis is silent, and the health check says why it is down', async () => {
  const app = await startApp({}, { store: await stores.silent(), namespace: 'shop' })
  expect(await app.get(StaleboundService).checkHealth('redis')).toEqual({
    redis: { status: 'down', message: expect.stringContaining('did not answer') },
  })
})

test('mistakes fail at the start', async () => {
  await expect(startApp({ imports: [StaleboundModule.forRoot()] })).rejects.toThrow('imported twice')
  await expect(startApp({}, { store: 'redis://localhost' })).rejects.toThrow('store must be memoryStore()')
  await expect(startApp({}, { singleton: 'app' })).rejects.toThrow('without singleton')
  await expect(startApp({}, { ttl: 5 })).rejects.toThrow('unknown option "ttl"')
  expect(() => StaleboundModule.forRootAsync({})).toThrow('useFactory must be a function')
})
