import { digest } from '../values/digest.js'
import type { Begun, Trail } from './rollbacks.js'
import type { PgSnapshot } from './snapshot.js'

/** What a poll saw: the transactions that had ended, a seal for each target that was covered, and what may yet roll back. */
export interface Cursor {
  readonly snapshot: PgSnapshot
  readonly seals: readonly string[]
  readonly trail: Trail
}

const SEAL_LENGTH = 7
const NUMBERS = '-?[\\da-z]{1,10}(?:,-?[\\da-z]{1,10})*'
/** Version 1: the next transaction and how far below it each running one is, the seals, and the trail. */
const FORMAT = new RegExp(`^1:(${NUMBERS}):([\\w-]*):(${NUMBERS})$`)
const EACH_SEAL = new RegExp(`.{${SEAL_LENGTH}}`, 'g')

/** Stands for all that must stay the same between two polls for no change to be missed. */
export const sealOf = (facts: readonly unknown[]) => digest(JSON.stringify(facts)).slice(0, SEAL_LENGTH)

const textOf = (numbers: number[]) => numbers.map((number) => number.toString(36)).join(',')
const numbersIn = (text: string) => text.split(',').map((number) => Number.parseInt(number, 36))

export function cursorText({ snapshot: { next, running }, seals, trail }: Cursor): string {
  const { askedAt, lastNumber, scanFrom, doubtBelow, unlisted, open } = trail
  const distances = open.flatMap(([id, after]) => [scanFrom - id, askedAt - after])
  const trailText = textOf([askedAt, lastNumber, scanFrom, doubtBelow, ...unlisted, ...distances])
  return `1:${textOf([next, ...running.map((id) => next - id)])}:${seals.join('')}:${trailText}`
}

function parseTrail(text: string): Trail {
  const [askedAt = 0, lastNumber = 0, scanFrom = 0, doubtBelow = 0, below = 0, after = 0, ...distances] =
    numbersIn(text)
  const open = distances.flatMap((distance, i): Begun[] =>
    i % 2 === 0 ? [[scanFrom - distance, askedAt - (distances[i + 1] ?? 0)]] : [],
  )
  return { askedAt, lastNumber, scanFrom, doubtBelow, unlisted: [below, after], open }
}

/** Undefined for anything that is not a cursor, or whose snapshot PostgreSQL would refuse. */
export function parseCursor(text: string): Cursor | undefined {
  const [, numbers, seals = '', trail = ''] = FORMAT.exec(text) ?? []
  if (numbers === undefined) return undefined
  const [next = 0, ...distances] = numbersIn(numbers)
  const running = distances.map((distance) => next - distance)
  const isValid = [...running, next].every((id, i, ids) => id > (ids[i - 1] ?? 0) && id % 2 ** 32 !== 0)
  if (!isValid) return undefined
  return { snapshot: { next, running }, seals: seals.match(EACH_SEAL) ?? [], trail: parseTrail(trail) }
}
