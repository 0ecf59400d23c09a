import { digest } from '../values/digest.js'
import type { PgSnapshot } from './snapshot.js'

/** What a poll saw: the transactions that had ended, and a seal for each target that was covered. */
export interface Cursor {
  readonly snapshot: PgSnapshot
  readonly seals: readonly string[]
}

const SEAL_LENGTH = 7
/** Version 1: the next transaction, how far below it each running one is, and the seals. Numbers are in base 36. */
const FORMAT = /^1:([\da-z]{1,10}(?:,[\da-z]{1,10})*):([\w-]*)$/
const EACH_SEAL = new RegExp(`.{${SEAL_LENGTH}}`, 'g')

/** Stands for all that must stay the same between two polls for no change to be missed. */
export const sealOf = (facts: readonly unknown[]) => digest(JSON.stringify(facts)).slice(0, SEAL_LENGTH)

export function cursorText({ snapshot: { next, running }, seals }: Cursor): string {
  const numbers = [next, ...running.map((id) => next - id)]
  return `1:${numbers.map((number) => number.toString(36)).join(',')}:${seals.join('')}`
}

/** Undefined for anything that is not a cursor, or whose snapshot PostgreSQL would refuse. */
export function parseCursor(text: string): Cursor | undefined {
  const [, numbers, seals] = FORMAT.exec(text) ?? []
  if (numbers === undefined) return undefined
  const [next = 0, ...distances] = numbers.split(',').map((number) => Number.parseInt(number, 36))
  const running = distances.map((distance) => next - distance)
  const isValid = [...running, next].every((id, i, ids) => id > (ids[i - 1] ?? 0) && id % 2 ** 32 !== 0)
  return isValid ? { snapshot: { next, running }, seals: seals?.match(EACH_SEAL) ?? [] } : undefined
}
