import { setImmediate as endOfTurn } from 'node:timers/promises'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Batcher } from '../../src/redis/batcher.js'

test("sends a tick's items together, and later ticks' at the turn's end", async () => {
  const sent: number[][] = []
  const batcher = new Batcher<number>((items) => sent.push(items))
  const afterTick = () => Promise.resolve().then(() => new Promise((resolve) => process.nextTick(resolve)))
  for (const items of [[1, 2], [3], [4]]) {
    for (const item of items) batcher.add(item)
    await afterTick()
  }
  expect(sent).toEqual([[1, 2]])
  await endOfTurn()
  expect(sent).toEqual([
    [1, 2],
    [3, 4],
  ])
})

test('sends although fake timers hold the tick back', async () => {
  const sent: number[][] = []
  const batcher = new Batcher<number>((items) => sent.push(items))
  const { nextTick } = process
  const held = vi.spyOn(process, 'nextTick').mockImplementation((callback, ...args) => {
    if (callback !== (batcher as any).onTick) nextTick(callback, ...args)
  })
  onTestFinished(() => held.mockRestore())
  batcher.add(1)
  await endOfTurn()
  expect(held).toHaveBeenCalledWith((batcher as any).onTick)
  expect(sent).toEqual([[1]])
})

test('caps a batch by bytes, and sends a larger item alone', async () => {
  const sent: number[][] = []
  const batcher = new Batcher<number>((items) => sent.push(items))
  for (const kilobytes of [100, 101, 102, 900, 1, 2]) batcher.add(kilobytes, kilobytes * 1000)
  await endOfTurn()
  expect(sent).toEqual([[100, 101], [102], [900], [1, 2]])
})
