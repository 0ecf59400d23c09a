import { Test } from '@nestjs/testing'
import { StaleboundModule, StaleboundService } from 'stalebound/nest'
import { ManualClock } from 'stalebound/testing'
import { ProductsRepository } from './products.repository'
import { ProductsService } from './products.service'

function fakeRepository() {
  const kettle = { id: 1, name: 'Kettle', priceCents: 3000, costCents: 1800 }
  return {
    findOne: jest.fn(async () => ({ ...kettle })),
    findAll: jest.fn(async () => [{ ...kettle }]),
    setPrice: jest.fn(async (_id: number, priceCents: number) => void Object.assign(kettle, { priceCents })),
  }
}

test('made by hand, the service runs its own code at each call', async () => {
  const repository = fakeRepository()
  const products = new ProductsService(repository, new StaleboundService())

  expect(await products.search({ maxPriceCents: 2000 })).toEqual([])
  await products.search({ maxPriceCents: 2000 })
  expect(repository.findAll).toHaveBeenCalledTimes(2)
  await products.setPrice(1, 1900)
  expect(repository.setPrice).toHaveBeenCalledWith(1, 1900)
})

test('with the module, it caches until a change or the bound', async () => {
  const repository = fakeRepository()
  const clock = new ManualClock()
  const module = await Test.createTestingModule({
    imports: [StaleboundModule.forRoot({ clock })],
    providers: [ProductsService, { provide: ProductsRepository, useValue: repository }],
  }).compile()
  const products = module.get(ProductsService)

  await products.findOne(1)
  await products.findOne(1)
  expect(repository.findOne).toHaveBeenCalledTimes(1)
  await clock.advance('10m')
  await products.findOne(1)
  expect(repository.findOne).toHaveBeenCalledTimes(2)

  await products.setPrice(1, 1900)
  expect((await products.findOne(1)).priceCents).toBe(1900)
  await module.close()
})
