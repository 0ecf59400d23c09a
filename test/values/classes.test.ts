import { expect, test } from 'vitest'
import { Classes } from '../../src/values/classes.js'
import { Decimal, Money, money, Order, rulesFor } from './examples.js'

function __classPrivateFieldGet(..._: unknown[]) {}
class Compiled {
  get secret() {
    return __classPrivateFieldGet(this)
  }
}

test.each([
  [Order, /must be an array/],
  [[undefined], /\[0\] must be a class/],
  [[Order, () => {}], /\[1\] must be a class/],
  [[new Order()], /unknown option "id"/],
  [[{ class: Order, encode: String }], /\[0\].decode must be a function/],
  [[{ class: Order, name: '' }], /name must be a string/],
  [[Date], /cached without being listed/],
  [[(() => class {})()], /without a name/],
  [[Money], /#private members.*encode, decode/],
  [[class Euros extends Money {}], /#private members/],
  [[Compiled], /#private members/],
  [[class Registry extends Map {}], /built-in Map/],
  [[Order, { class: class Other {}, name: 'Order' }], /two classes called "Order"/],
])('bad list %# is refused with %s', (options, message) => {
  const attempt = () => new Classes('cache: classes', options)
  expect(attempt).toThrow(message)
  expect(attempt).toThrow(/^cache: classes/)
  expect(attempt).toThrow(expect.objectContaining({ code: 'INVALID_OPTION' }))
})

test('static private members are no obstacle', () => {
  class Counter {
    id = 1
    static #made = 0
    static count() {
      // biome-ignore lint/complexity/noThisInStatic: the spelling under test
      return this.#made
    }
  }
  expect(new Classes('classes', [Counter]).of(new Counter())?.name).toBe('Counter')
})

test('of two listings of one class, the later counts', () => {
  const classes = new Classes('classes', [Order, { class: Order, name: 'Purchase' }])
  expect([classes.of(new Order())?.name, classes.named('Order')]).toEqual(['Purchase', undefined])
})

test('a reader that lists the class otherwise, or not at all, cannot decode it', () => {
  const bare = rulesFor({ classes: [Order] })
  const coded = rulesFor({
    classes: [{ class: Order, encode: (it) => ({ ...it }), decode: () => new Order() }],
  })
  for (const reader of [coded, rulesFor({ classes: [money] })])
    expect(() => reader.decode(bare.admit(new Order()).text)).toThrow('not listed')
  expect(() => bare.decode(coded.admit(new Order()).text)).toThrow('not listed')
})

test('a minified name does not pass to another class in the next build', () => {
  const before = class a {
    x = 1
  }
  const after = class a {
    y = 1
  }
  const { text } = rulesFor({ classes: [{ class: before }] }).admit(new before())
  expect(rulesFor({ classes: [before] }).decode(text).value).toBeInstanceOf(before)
  expect(() => rulesFor({ classes: [after] }).decode(text)).toThrow('not listed')
  expect(new Classes('classes', [Decimal]).of(new Decimal('1'))?.name).toBe('Decimal')
})
