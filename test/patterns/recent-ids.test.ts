import { ManualClock } from 'stalebound/testing'
import { expect, test } from 'vitest'
import { RecentIds } from '../../src/patterns/sessions/recent-ids.js'

test('an id is remembered through 20,000 later ones, and not through 40,000', () => {
  const ids = new RecentIds(new ManualClock(), 1000)
  for (let i = 0; i <= 20_000; i++) ids.add(String(i))
  expect([ids.has('0'), ids.has('other')]).toEqual([true, false])
  for (let i = 20_001; i <= 40_000; i++) ids.add(String(i))
  expect([ids.has('0'), ids.has('20000')]).toEqual([false, true])
})
