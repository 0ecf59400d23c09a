import { AsyncLocalStorage } from 'node:async_hooks'
import { Controller, Get, Inject, Injectable, Module, mixin, Param, Scope, SetMetadata } from '@nestjs/common'
import { ContextIdFactory, ModuleRef, REQUEST } from '@nestjs/core'
import { Test } from '@nestjs/testing'
import { Cached, StaleboundModule, StaleboundService } from 'stalebound/nest'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { fakeDatabase } from '../../follow/database.js'
import { checkpoint, listen, STORE_KINDS, uniqueName, useStores, visitor } from '../support.js'
import { HOUR, named, startApp } from './support.js'

const stores = useStores()

/** A new class whose cached `find` calls `run`. */
function serviceOf(run, options = {}, name = 'Service') {
  class Service {
    @Cached({ ...HOUR, ...options })
    async find(...args) {
      return await run.apply(this, args)
    }
  }
  return named(name, Service)
}

function counter() {
  let runs = 0
  return () => ++runs
}

describe.each(STORE_KINDS)('on %s', (kind) => {
  const start = (metadata, options = {}) =>
    startApp(metadata, { store: stores.open(kind), namespace: uniqueName(), ...options })
  async function provide(Service, options = {}) {
    const app = await start({ providers: [Service] }, options)
    const [service, stalebound] = [app.get(Service), app.get(StaleboundService)]
    return { app, service, cache: stalebound.cache, entries: stalebound.of(service, 'find') }
  }

  test('calls share a result until it is invalidated, written, cleared or dropped by a tag', async () => {
    const tags = ([id], value, self) => [`${self.constructor.name} ${id} ${value}`]
    const { service, entries, cache } = await provide(serviceOf(counter(), { tags }))
    expect(await Promise.all([service.find(1), service.find(1), service.find(1, undefined)])).toEqual([
      1, 1, 1,
    ])
    expect([await service.find('1'), await service.find()]).toEqual([2, 3])
    await entries.invalidate(1)
    expect([await service.find(1), await service.find('1')]).toEqual([4, 2])
    expect(await entries.write([1], () => 'changed')).toBe('changed')
    expect(await service.find(1)).toBe(5)
    await cache.invalidateTag('Service 1 5')
    expect(await service.find(1)).toBe(6)
    await entries.clear()
    expect(await service.find()).toBe(7)
    expect(Object.keys(cache.stats())).toEqual(['Service.find'])
  })

  test.for([undefined, ([id]) => id])(
    'a method follows the rows of its argument, in any scope',
    async (pick) => {
      const db = fakeDatabase()
      const { feed } = db.connect()
      const options = { follows: feed.rows('products', 'id', pick), scope: () => 'acme' }
      const { service } = await provide(serviceOf((id) => db.read('products', id), options))
      await feed.sync()
      expect([await service.find(1), await service.find(2)]).toEqual([1, 1])
      db.change('products', 1)
      db.changeUnseen('products', 2)
      await feed.sync()
      expect([await service.find(1), await service.find(2)]).toEqual([2, 1])
      if (!pick) await expect(service.find(1, 2)).rejects.toThrow(/third argument/)
    },
  )

  test("a proof does not keep what another release's method stored", async () => {
    const { feed } = fakeDatabase().connect({ every: '20ms' })
    const [options, shared] = [
      { maxStaleness: '200ms', follows: feed.table('products') },
      { namespace: uniqueName() },
    ]
    async function release(find) {
      class Service {}
      const descriptor = { value: find, writable: true, configurable: true }
      Object.defineProperty(
        Service.prototype,
        'find',
        Cached(options)(Service.prototype, 'find', descriptor) ?? descriptor,
      )
      return (await provide(Service, shared)).service
    }
    const [old, next] = [await release(async () => 'old'), await release(async () => 'new')]
    await feed.sync()
    expect(await old.find()).toBe('old')
    await new Promise((resolve) => setTimeout(resolve, 210))
    await feed.sync()
    expect(await next.find()).toBe('new')
  })

  test('an invalidation beats a call that is running', async () => {
    const { pass, reached, open } = checkpoint()
    let row = 'old'
    const read = () => Promise.all([row, pass()]).then(([value]) => value)
    const { service, entries } = await provide(serviceOf(read))
    const running = service.find(1)
    await reached
    row = 'new'
    await entries.invalidate(1)
    open()
    await running
    expect(await service.find(1)).toBe('new')
  })

  test('errors reach the caller, and are not kept', async () => {
    const error = new RangeError('No such row')
    const { service } = await provide(serviceOf(vi.fn().mockRejectedValueOnce(error).mockReturnValue('row')))
    await expect(service.find(1)).rejects.toBe(error)
    expect(await service.find(1)).toBe('row')
  })

  test('classes that share a method, by name or by inheritance, keep their own results', async () => {
    const Base = serviceOf(function () {
      return this.constructor.name
    })
    class Users extends Base {}
    class Orders extends Base {}
    const providers = [Users, Orders, Base, serviceOf(() => 'other', {}, 'Other')]
    const app = await start({ providers })
    const results = []
    for (const type of providers) results.push(await app.get(type).find(1))
    expect(results).toEqual(['Users', 'Orders', 'Service', 'other'])
  })

  test.each([true, false])(
    'an override that calls super is invalidated whole (cached: %s)',
    async (isCached) => {
      class Child extends serviceOf(counter()) {
        @(isCached ? Cached(HOUR) : () => {})
        async find(id) {
          return `run ${await super.find(id)}`
        }
      }
      const { service, entries } = await provide(Child)
      expect([await service.find(1), await service.find(1)]).toEqual(['run 1', 'run 1'])
      await entries.invalidate(1)
      expect(await service.find(1)).toBe('run 2')
    },
  )

  test('a result that is built from another goes with it', async () => {
    class Menus extends serviceOf(counter()) {
      @Cached(HOUR)
      async menu(id) {
        return `menu ${await this.find(id)}`
      }
    }
    const { service, entries } = await provide(Menus)
    expect(await service.menu(1)).toBe('menu 1')
    await entries.invalidate(1)
    expect(await service.menu(1)).toBe('menu 2')
  })

  test('two methods with one name fail at the start, and run once they have their own', async () => {
    const twins = (options) => [serviceOf(() => 'a'), serviceOf(() => 'b', options)]
    await expect(start({ providers: twins({}) })).rejects.toThrow('is called "Service.find" too')
    const providers = twins({ name: 'b' })
    const app = await start({ providers })
    expect([await app.get(providers[0]).find(), await app.get(providers[1]).find()]).toEqual(['a', 'b'])
  })

  describe('a class with several instances', () => {
    function perRequest(options) {
      const next = counter()
      // Its scope comes from what it injects, as it does for most.
      @Injectable()
      class Orders {
        constructor(@Inject(REQUEST) readonly request) {}
        @Cached({ ...HOUR, ...options })
        async find() {
          return `${this.request.tenant} ${next()}`
        }
      }
      return Orders
    }
    function instanceFor(app, type, tenant) {
      const id = ContextIdFactory.create()
      app.registerRequestByContextId({ tenant }, id)
      return app.resolve(type, id)
    }

    test('needs a scope', async () => {
      const transient = serviceOf(counter())
      Injectable({ scope: Scope.TRANSIENT })(transient)
      const twice = serviceOf(counter())
      @Module({ providers: [twice] })
      class Other {}
      const made = ['eu', 'us'].map((provide) => ({ provide, useFactory: () => new twice() }))
      for (const metadata of [
        { providers: [perRequest({})] },
        { providers: [transient] },
        { providers: [twice], imports: [Other] },
        { providers: made },
      ]) {
        await expect(start(metadata)).rejects.toThrow('scope: (self) => self.tenantId')
      }
    })

    test('needs one even if its instances are made after the start', async () => {
      const Service = serviceOf(counter())
      const made = await (await start({})).get(ModuleRef).create(Service)
      await expect(made.find()).rejects.toThrow('scope: (self) => self.tenantId')
    })

    test('shares results and invalidations only within its scope', async () => {
      const Orders = perRequest({ scope: (self) => self.request.tenant })
      const app = await start({ providers: [Orders] })
      const find = async (tenant) => (await instanceFor(app, Orders, tenant)).find()
      expect([await find('a'), await find('b'), await find('a')]).toEqual(['a 1', 'b 2', 'a 1'])
      await app
        .get(StaleboundService)
        .of(await instanceFor(app, Orders, 'a'), 'find')
        .invalidate()
      expect([await find('a'), await find('b')]).toEqual(['a 3', 'b 2'])
      await expect(find(undefined)).rejects.toThrow('Orders.find: scope gave undefined')
    })

    test("shares all with scope: 'shared'", async () => {
      const Orders = perRequest({ scope: 'shared' })
      const app = await start({ providers: [Orders] })
      const find = async (tenant) => (await instanceFor(app, Orders, tenant)).find()
      expect([await find('a'), await find('b')]).toEqual(['a 1', 'a 1'])
    })
  })

  test('a tenant in the async context stays with its own calls', async () => {
    const context = new AsyncLocalStorage()
    const tenantNow = () => context.getStore()
    const { service } = await provide(serviceOf(tenantNow, { scope: tenantNow }))
    const tenants = Array.from({ length: 20 }, (_, i) => `tenant ${i % 10}`)
    for (const _ of ['miss', 'hit']) {
      expect(await Promise.all(tenants.map((name) => context.run(name, () => service.find(1))))).toEqual(
        tenants,
      )
    }
  })

  test("a copy of a service gets none of the original's results, and still invalidates them", async () => {
    const next = counter()
    const { app, service } = await provide(
      serviceOf(function () {
        return `${this.tenant} ${next()}`
      }),
    )
    const derived = Object.assign(Object.create(service), { tenant: 'a' })
    const cloned = Object.assign(Object.create(Object.getPrototypeOf(service)), service, { tenant: 'b' })
    expect([await service.find(), await derived.find(), await cloned.find()]).toEqual([
      'undefined 1',
      'a 2',
      'b 3',
    ])
    await app.get(StaleboundService).of(derived, 'find').invalidate()
    expect(await service.find()).toBe('undefined 4')
  })

  test('what a factory makes is cached, under an alias too', async () => {
    const Service = serviceOf(counter())
    const made = { provide: 'made', useFactory: () => new Service() }
    const app = await start({ providers: [made, { provide: 'alias', useExisting: 'made' }] })
    expect([await app.get('made').find(), await app.get('alias').find()]).toEqual([1, 1])
  })

  describe('results', () => {
    class User {
      roles = ['guest']
      isAdmin() {
        return this.roles.includes('admin')
      }
    }

    test.each([
      ['listed', [User], 1],
      ['unlisted', [], 4],
    ])('each caller may change its own instance of a class that is %s', async (_, classes, runs) => {
      const run = vi.fn(() => ({ user: new User() }))
      const { app, service } = await provide(serviceOf(run), { classes })
      const change = ({ user }) => {
        expect(user.isAdmin()).toBe(false)
        user.roles.push('admin')
      }
      await Promise.all([service.find(1).then(change), service.find(1).then(change)])
      change(await service.find(1))
      change(await service.find(1))
      expect(run.mock.calls.length).toSatisfy((calls) => (runs === 1 ? calls === 1 : calls >= runs))
      expect(app.warnings.filter((text) => text.includes('classes: [User]'))).toHaveLength(1 - classes.length)
    })

    test('with copy: false, callers share a frozen one', async () => {
      const { service } = await provide(serviceOf(() => ({ id: 1 }), { copy: false }))
      expect(await service.find()).toSatisfy(Object.isFrozen)
    })
  })

  describe('arguments', () => {
    const dto = (type, fields) => Object.assign(new type(), fields)
    class Page {
      page = 1
      search: string | undefined
    }

    test('a DTO counts by its fields, and equals the plain object that its parameter accepts', async () => {
      const next = counter()
      class Lists {
        @Cached(HOUR)
        async find(_query: Page) {
          return next()
        }
      }
      const { service, entries } = await provide(Lists)
      const find = (page) => service.find(dto(Page, { page }))
      expect([await find(1), await find(2), await find(1)]).toEqual([1, 2, 1])
      await entries.invalidate({ page: 1 })
      expect([await find(1), await find(2)]).toEqual([3, 2])
    })

    test('DTOs differ by class, by getters and by nested DTOs', async () => {
      class Other extends Page {}
      class Hidden {
        #id
        constructor(id) {
          this.#id = id
        }
        get id() {
          return this.#id
        }
      }
      const { service } = await provide(serviceOf(counter()))
      const all = () => [
        ...[new Page(), new Other(), new Hidden(1), new Hidden(2)],
        ...[1, 2].map((page) => ({ pages: [dto(Page, { page })] })),
        ...[1, 2].map((ms) => dto(Page, { since: new Date(ms) })),
      ]
      const results = []
      for (const arg of [...all(), ...all()]) results.push(await service.find(arg))
      expect(results).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8])
    })

    test('inherited fields count', async () => {
      const { service } = await provide(serviceOf(({ tenant }) => tenant))
      const find = (tenant, root) =>
        service.find(Object.create(Object.assign(Object.create(root), { tenant })))
      for (const root of [Object.prototype, null]) {
        expect([await find('a', root), await find('b', root)]).toEqual(['a', 'b'])
      }
    })

    test('what cannot be told apart is refused, unless key picks from it', async () => {
      class Id {
        #text = 'a'
        toString() {
          return this.#text
        }
      }
      const cycle = new Page()
      Object.assign(cycle, { cycle })
      const { service } = await provide(serviceOf(counter()))
      await service.find(new Page())
      for (const [arg, message] of [
        [new Id(), 'is an instance of Id'],
        [cycle, 'has a cycle'],
        [dto(Page, { [Symbol('or')]: 1 }), 'whose name is a symbol'],
        [new (named('Page', class {}))(), 'two classes called "Page"'],
      ]) {
        await expect(service.find(arg)).rejects.toThrow(message)
      }
      const keyed = await provide(serviceOf(counter(), { key: ([id]) => String(id) }))
      expect([await keyed.service.find(new Id(), cycle), await keyed.service.find('a')]).toEqual([1, 1])
    })

    test('one that changes during the call leaves nothing under its old key', async () => {
      const { service } = await provide(serviceOf((query) => Promise.resolve().then(() => query.page)))
      const query = new Page()
      const running = service.find(query)
      query.page = 2
      await running
      expect(await service.find(new Page())).toBe(1)
    })
  })
})

test.each([
  ['minified', (type) => named('e', type)],
  ['a mixin', mixin],
])('on Redis, a class that is %s needs a name', async (_, rename) => {
  const start = (options) =>
    startApp(
      { providers: [rename(serviceOf(counter(), options))] },
      { store: stores.open('redis'), namespace: 'n' },
    )
  await expect(start({})).rejects.toThrow('Give @Cached a name')
  expect(Object.keys((await start({ name: 'rows' })).get(StaleboundService).cache.stats())).toEqual(['rows'])
})

test('a worker without Nest can invalidate by the name and the arguments', async () => {
  const Service = serviceOf(counter())
  const options = { store: stores.open('redis'), namespace: uniqueName(), near: false }
  const service = (await startApp({ providers: [Service] }, options)).get(Service)
  await service.find('acme', 7)
  await new StaleboundService(options).cache.resource('Service.find').invalidate(['acme', 7])
  expect(await service.find('acme', 7)).toBe(2)
})

test('ttl and sizeOf get the value and the arguments', async () => {
  const clock = new ManualClock()
  const [ttl, sizeOf] = [(value, [seconds]) => `${value + seconds}s`, (value, [seconds]) => value + seconds]
  const Service = serviceOf(counter(), { ttl, sizeOf, maxBytes: 100, refreshAhead: false })
  const app = await startApp({ providers: [Service] }, { clock })
  await app.get(Service).find(9)
  expect(app.get(StaleboundService).cache.stats()['Service.find'].bytes).toBe(10)
  await clock.advance('9s')
  expect(await app.get(Service).find(9)).toBe(1)
  await clock.advance('1s')
  expect(await app.get(Service).find(9)).toBe(2)
})

test('a route keeps its name and metadata, whichever decorator comes first', async () => {
  const next = counter()
  @Controller()
  class Routes {
    @Cached(HOUR)
    @SetMetadata('role', 'admin')
    @Get('below/:id')
    async below(@Param('id') id) {
      return [id, next()]
    }
    @Get('above/:id')
    @Cached(HOUR)
    async above(@Param('id') id) {
      return [id, next()]
    }
  }
  const { below } = Routes.prototype
  expect([below.name, below.length, Reflect.getMetadata('role', below)]).toEqual(['below', 1, 'admin'])
  const module = await Test.createTestingModule({
    imports: [StaleboundModule.forRoot()],
    controllers: [Routes],
  }).compile()
  const app = await module.createNestApplication().init()
  onTestFinished(() => app.close())
  const client = visitor(await listen(app.getHttpAdapter().getInstance()))
  const bodies = []
  for (const path of ['/below/a', '/above/a', '/below/b', '/below/a', '/above/a']) {
    bodies.push((await client.send(path)).body.join(''))
  }
  expect(bodies).toEqual(['a1', 'a2', 'b3', 'a1', 'a2'])
})

describe('in tests', () => {
  test('two applications from one module have a cache each, and one outlives the other', async () => {
    const Service = serviceOf(counter())
    @Module({ imports: [StaleboundModule.forRoot()], providers: [Service] })
    class App {}
    const compile = () => Test.createTestingModule({ imports: [App] }).compile()
    const apps = [await compile(), await compile()]
    const [one, two] = apps.map((app) => app.get(Service))
    expect([await one.find(), await two.find(), await one.find()]).toEqual([1, 2, 1])
    await apps[0].close()
    expect([await two.find(), await one.find(), await one.find()]).toEqual([2, 3, 4])
    await apps[1].close()
  })

  test('an instance that two applications share is not cached', async () => {
    const useValue = new (serviceOf(counter()))()
    for (const _ of [1, 2]) await startApp({ providers: [{ provide: 'shared', useValue }] })
    expect([await useValue.find(), await useValue.find()]).toEqual([1, 2])
  })

  test('without the module, or with a mock of it, the method runs each time', async () => {
    const Service = serviceOf(counter())
    const build = (imports = []) => Test.createTestingModule({ imports, providers: [Service] })
    const services = [new Service()]
    for (const builder of [
      build(),
      build().useMocker(() => ({})),
      build([StaleboundModule.forRoot()]).overrideProvider(StaleboundService).useValue({}),
    ]) {
      services.push((await (await builder.compile()).init()).get(Service))
    }
    const results = []
    for (const service of services) results.push(await service.find(), await service.find())
    expect(results).toEqual([1, 2, 3, 4, 5, 6, 7, 8])
  })
})

test('outside tests, a method that runs uncached says so once', async () => {
  vi.stubEnv('NODE_ENV', 'production')
  onTestFinished(() => void vi.unstubAllEnvs())
  const { warnings } = await startApp({})
  const service = new (serviceOf(counter()))()
  await Promise.all([service.find(), service.find()])
  expect(warnings).toEqual([expect.stringContaining('Service.find ran uncached')])
})

test('mistakes are named', async () => {
  const method = { value() {} }
  expect(() => Cached(HOUR)(class {}, 'find', method)).toThrow('not static')
  expect(() => Cached(HOUR)({}, 'field', undefined)).toThrow('goes on a named method')
  expect(() => Cached('60s')({}, 'find', method)).toThrow('expected options such as { maxStaleness }')
  expect(() => serviceOf(counter(), { scope: 'request' })).toThrow('scope must be a function')
  expect(() => serviceOf(counter(), { tags: ['a'] })).toThrow('tags must be a function')
  await expect(startApp({ providers: [serviceOf(counter(), { tagz: 1 })] })).rejects.toThrow(
    'Did you mean "tags"?',
  )
  const stalebound = new StaleboundService()
  const service = new (serviceOf(counter()))()
  expect(() => stalebound.of(service, 'fnd')).toThrow('a @Cached method called "fnd"')
  await expect(stalebound.of(service, 'find').write(7, () => {})).rejects.toThrow('write([id], change)')
})
