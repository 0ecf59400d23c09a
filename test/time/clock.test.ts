import { afterEach, expect, test, vi } from 'vitest'
import { systemClock } from '../../src/time/clock.js'

afterEach(() => vi.restoreAllMocks())

test.each([
  ['both clocks move', 500, 500, 500],
  ['NTP steps the wall clock back', -3_600_000, 500, 500],
  ['the machine is suspended', 60_000, 1, 60_000],
])('elapsed time is the larger of the two when %s', (_, wallMs, monotonicMs, elapsedMs) => {
  const [wall, monotonic] = [Date.now() + 10, performance.now() + 10]
  const set = (wallStep, monotonicStep) => {
    vi.spyOn(Date, 'now').mockReturnValue(wall + wallStep)
    vi.spyOn(performance, 'now').mockReturnValue(monotonic + monotonicStep)
    return systemClock.now()
  }
  const before = set(0, 0)
  const elapsed = set(wallMs, monotonicMs) - before
  expect(elapsed).toBeGreaterThanOrEqual(elapsedMs - 2)
  expect(elapsed).toBeLessThanOrEqual(elapsedMs + 2)
})

test('time passes while the event loop is blocked', () => {
  const before = systemClock.now()
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 30)
  expect(systemClock.now() - before).toBeGreaterThanOrEqual(29)
})
