import { ValueError } from '../../errors.js'
import { WrongTypeError } from '../errors.js'

/**
 * When `expire` applies: `'NX'` if there is no expiry, `'XX'` if there is one, `'GT'` if the new one is later,
 * `'LT'` if it is earlier. No expiry counts as infinitely late.
 */
export type ExpireCondition = 'NX' | 'XX' | 'GT' | 'LT'

/** The milliseconds that a key or field has left, or why there is no such number. */
export type KeyTtl = number | 'persistent' | 'missing'

/** Named as in Redis: `ms` from now, or `ms` since 1970. */
export interface Deadline {
  readonly kind: 'PX' | 'PXAT'
  readonly ms: number
}

export type Expiry = Deadline | { readonly kind: 'KEEPTTL' | 'PERSIST' }

/** A key, or one field of the hash at that key. */
export interface Place {
  readonly key: string
  readonly field: string | undefined
}

/** Strings that expire, in either store. */
export interface Cells {
  get(place: Place, slideMs: number | undefined): Promise<string | undefined>
  set(place: Place, value: string, expiry: Expiry, condition: 'NX' | 'XX' | undefined): Promise<boolean>
  /** The deadline applies only if there is none yet. */
  increment(place: Place, by: number, deadline: Deadline | undefined): Promise<number>
  expire(place: Place, deadline: Deadline, condition: ExpireCondition | undefined): Promise<boolean>
  ttlMs(place: Place): Promise<KeyTtl>
  persist(place: Place): Promise<boolean>
  delete(place: Place): Promise<boolean>
  fieldsOf(key: string): Promise<[field: string, value: string][]>
}

export const wrongType = () =>
  new WrongTypeError('The key holds another kind of value, such as a hash where a string was expected.')

export const notACounter = () =>
  new ValueError('increment: the stored value and the result must be whole numbers within ±(2⁵³ − 1).')
