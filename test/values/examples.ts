import { Classes } from '../../src/values/classes.js'
import { ValueRules } from '../../src/values/rules.js'

export class Order {
  id = 1
  placedAt = new Date(5)
  lines: Line[] = []
  get count() {
    return this.lines.length
  }
}

export class Line {
  constructor(
    public order: Order,
    public price: unknown,
  ) {}
}

export class Money {
  #cents: number[]
  constructor(cents: number[]) {
    this.#cents = cents
  }
  get cents() {
    return this.#cents
  }
}

export const money = { class: Money, encode: (it) => it.cents, decode: (cents) => new Money(cents) }

/** Built as decimal.js builds it: a minified name, and a prototype with a tag but no constructor. */
export const Decimal = function i(digits) {
  this.constructor = Decimal
  this.d = [...digits]
}
Decimal.prototype = {
  [Symbol.toStringTag]: 'Decimal',
  toString() {
    return this.d.join('')
  },
}

export const rulesFor = ({ classes = [], ...options } = {}) =>
  new ValueRules({
    classes: new Classes('classes', classes),
    freeze: true,
    codec: undefined,
    isEncoded: true,
    ...options,
  })
