import { execFile } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { promisify } from 'node:util'
import { PrismaPg } from '@prisma/adapter-pg'
import { createCache } from 'stalebound'
import { DataSource } from 'typeorm'
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest'
import { connect } from '../support/clients.js'
import { hasPostgres, startPostgres } from '../support/postgres.js'
import { startRedis, until } from '../support/servers.js'
import { entities, Line, Order } from './entities.js'

const TOTAL = '12345678901234567890.0123456789'
const PRISMA_TABLES = `
  create table "Invoice" (id int primary key, total decimal(30, 10), "issuedAt" timestamp(3), serial bigint,
    seal bytea, details jsonb, note text);
  create table "Item" (id int primary key, price decimal(30, 10), "invoiceId" int references "Invoice");
  insert into "Invoice" values (1, ${TOTAL}, '2020-02-03 04:05:06.789', 9007199254740993, '\\x00ff', '{"a": [1]}', null);
  insert into "Item" values (1, 0.1, 1), (2, 0.2, 1)`

async function generatePrismaClient() {
  // Generating needs no schema engine, so naming any file keeps Prisma from downloading one.
  const env = { ...process.env, PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' }
  const args = ['node_modules/prisma/build/index.js', 'generate', '--schema', 'fixtures/schema.prisma']
  await promisify(execFile)(process.execPath, args, { cwd: new URL('.', import.meta.url), env })
  return import(new URL('generated/client.ts', import.meta.url).pathname)
}

describe.runIf(await hasPostgres('the tests of Prisma and TypeORM'))('rows from PostgreSQL', () => {
  let postgres
  let redis
  let generated
  let prisma
  let typeorm: DataSource

  beforeAll(async () => {
    postgres = await startPostgres()
    redis = await startRedis()
    generated = await generatePrismaClient()
    prisma = new generated.PrismaClient({ adapter: new PrismaPg({ connectionString: postgres.url }) })
    typeorm = await new DataSource({
      type: 'postgres',
      url: postgres.url,
      entities,
      synchronize: true,
    }).initialize()
    await typeorm.query(PRISMA_TABLES)
  })

  afterAll(async () => {
    await Promise.all([prisma?.$disconnect(), typeorm?.destroy()])
    await Promise.all([postgres?.stop(), redis?.stop()])
  })

  describe.for(['memory', 'redis'])('in %s', (source) => {
    /** Without near copies, each hit on Redis is decoded. */
    async function open(classes) {
      const link = source === 'redis' ? await connect(redis, 'url', { timeout: '20s' }) : undefined
      const cache = createCache({
        classes,
        ...(link && { store: link.store, namespace: randomUUID(), near: false }),
      })
      onTestFinished(() => cache.close().then(link?.close))
      return cache
    }

    async function missAndHit(resource, id) {
      const miss = await resource.get(id)
      const hit = await until('it is cached', async () => {
        const entry = await resource.getEntry(id)
        return entry.source === source && entry.value
      })
      return [miss, hit]
    }

    async function saveOrder() {
      const repository = typeorm.getRepository(Order)
      const lines = [{ quantity: 2 }, { quantity: 3 }]
      const fields = { placedAt: new Date(1e12), status: 'open', receipt: Buffer.from([0, 255]), lines }
      const { id } = await repository.save(repository.create(fields))
      const relations = { lines: { order: true } }
      const load = (id) =>
        repository.findOneOrFail({ where: { id }, relations, order: { lines: { id: 'ASC' } } })
      return { repository, id, load }
    }

    it.for(['bare', 'with encode and decode'])(
      "Prisma's come back whole, with Decimal listed %s",
      async (how) => {
        const { Decimal } = generated.Prisma
        const coded = {
          class: Decimal,
          encode: (decimal) => decimal.toString(),
          decode: (text) => new Decimal(text),
        }
        const cache = await open([how === 'bare' ? Decimal : coded])
        const load = (id) =>
          prisma.invoice.findUnique({ where: { id }, include: { items: { orderBy: { id: 'asc' } } } })
        for (const invoice of await missAndHit(cache.resource('invoice', { maxStaleness: '1h', load }), 1)) {
          expect(invoice).toEqual(await load(1))
          expect(invoice.total).toBeInstanceOf(Decimal)
          expect(invoice.total.toFixed()).toBe(TOTAL)
          expect(invoice.items[0].price.plus(invoice.items[1].price).toString()).toBe('0.3')
          expect(invoice.issuedAt.toISOString()).toBe('2020-02-03T04:05:06.789Z')
          expect(invoice.serial).toBe(9007199254740993n)
          expect([...invoice.seal]).toEqual([0, 255])
        }
      },
    )

    it("TypeORM's come back as entities, with their relations", async () => {
      const cache = await open([Order, Line])
      const { id, load } = await saveOrder()
      const orders = cache.resource('order', { maxStaleness: '1h', load })
      for (const order of await missAndHit(orders, id)) {
        expect(order).toEqual(await load(id))
        expect(order).toBeInstanceOf(Order)
        expect(order.lines[0]).toBeInstanceOf(Line)
        expect(order.lines[0].order).toBeInstanceOf(Order)
        expect(order.units).toBe(5)
        Reflect.set(order, 'status', 'shipped')
        Reflect.set(order.lines[0], 'quantity', 9)
        order.receipt.fill(7)
        expect(await orders.get(id)).toEqual(await load(id))
      }
    })

    it("a copy of TypeORM's can be changed and saved", async () => {
      const cache = await open([Order, Line])
      const { repository, id, load } = await saveOrder()
      const orders = cache.resource('order', { maxStaleness: '1h', copy: true, load })
      const [, order] = await missAndHit(orders, id)
      order.ship()
      order.placedAt.setTime(2e12)
      order.lines[0].quantity = 7
      order.lines.push(Object.assign(new Line(), { quantity: 1 }))
      expect(await orders.get(id)).toStrictEqual(await load(id))

      await orders.write(id, () => repository.save(order))
      const saved = await orders.get(id)
      expect([saved.status, saved.units, +saved.placedAt]).toEqual(['shipped', 11, 2e12])
    })
  })
})
