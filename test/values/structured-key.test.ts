import { isDeepStrictEqual } from 'node:util'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Classes } from '../../src/values/classes.js'
import { structuredKey } from '../../src/values/structured-key.js'
import { Decimal, Line, Money, money, Order, rulesFor } from './examples.js'

const classes = new Classes('classes', [Line, Decimal, money])
const keyOf = (key) => structuredKey('"orders"', key, classes)

test('a key is readable', () => {
  expect(keyOf(['user', 7, { to: new Date(0), ids: new Set([2n, 1n]), by: null }])).toBe(
    '["user",7,{"by":null,"ids":Set[1n,2n],"to":Date(1970-01-01T00:00:00.000Z)}]',
  )
  expect(keyOf([new Money([5]), new Decimal('1')])).toBe('[new "Money"([5]),new "Decimal"{"d":["1"]}]')
})

const leaves = [0, -0, 7, '7', 7n, Number.NaN, null, 'null', undefined, true, '', '","', '\ud800', '\ufffd']
const { data } = fc.letrec((tie) => {
  const few = (item) => fc.array(item, { maxLength: 2 })
  const name = fc.constantFrom('a', 'b', 'ab', 'ac', '', 'a":7,"b', '__proto__')
  return {
    data: fc.oneof(
      { maxDepth: 2 },
      fc.constantFrom(...leaves, new Date(7), Buffer.from('7'), new Uint8Array([55]), /7/, 'x'.repeat(200)),
      few(tie('data')),
      few(fc.tuple(name, tie('data'))).map(Object.fromEntries),
      few(fc.tuple(tie('data'), tie('data'))).map((entries) => new Map(entries)),
      few(tie('data')).map((members) => new Set(members)),
      tie('data').map((price) => new Line(null, price)),
    ),
  }
})

function reversed(value) {
  const entries = (pairs) => pairs.map(reversed).reverse()
  if (Array.isArray(value)) return value.map(reversed)
  if (value instanceof Map || value instanceof Set) return new value.constructor(entries([...value]))
  return value?.constructor === Object ? Object.fromEntries(entries(Object.entries(value))) : value
}

test('two keys share a text exactly when they hold the same data', () => {
  const samples = fc.sample(data, { seed: 1, numRuns: 400 }).flatMap((key) => [key, reversed(key)])
  const texts = samples.map((key) => Buffer.from(keyOf(key)).toString())
  const wrong = samples.flatMap((a, i) =>
    samples
      .slice(0, i)
      .flatMap((b, j) => ((texts[i] === texts[j]) === isDeepStrictEqual(a, b) ? [] : [[a, b]])),
  )
  expect(wrong).toEqual([])
  expect(new Set(texts).size).toBeGreaterThan(200)
})

test('a field that is undefined is not an absent one, and an inherited field counts', () => {
  const keys = [{}, { a: undefined }, { a: null }, Object.create({ a: 1 }), Object.create({ a: 2 })]
  expect(new Set(keys.map(keyOf)).size).toBe(keys.length)
})

test('a cached value is the same key as its original', () => {
  const key = { at: new Date(5), ids: new Set([1]), query: Object.assign(Object.create(null), { a: 1 }) }
  expect(keyOf(rulesFor().admit(key).value)).toBe(keyOf({ ...key, query: { a: 1 } }))
})

test('a long key is hashed, and keeps its start', () => {
  const [a, b] = [1, 2].map((end) => keyOf(['user', '😀'.repeat(200), end]))
  expect(a).toMatch(/^\["user","(😀)+\.\.\.#[\w-]{43}$/u)
  expect(a).not.toBe(b)
  expect(a.length).toBeLessThan(200)
})

const cycle = { parts: [] }
cycle.parts.push(cycle, cycle)
const doubled = Array.from({ length: 60 }).reduce((half) => [half, half], 'secret')

test.each(
  [
    [['secret', { where: () => {} }], /key\[1\].where is a function.*`key` option/],
    [[Symbol('secret')], /key\[0\] is a symbol/],
    [{ age: { [Symbol('gt')]: 'secret' } }, /key.age has a field whose name is a symbol/],
    [new Map([['secret', new Order()]]), /key\[0\]\[1\] is an instance of Order. List the class/],
    [Object.defineProperty(new Line(null, 1), 'id', { value: 'secret' }), /Line. Give it `encode`/],
    [{ 'a\nb': new Date(Number.NaN) }, /key\["a\\nb"\] is an invalid date/],
    [cycle, /key.parts\[0\].*in a cycle, or nested more than 100/],
    [doubled, /more than 1000000 characters/],
    [new Array(2 ** 32 - 1), /more than 1000000 characters/],
    [Buffer.alloc(600_000), /more than 1000000 characters/],
  ].map(([key, message]) => [message, () => keyOf(key)]),
)('refuses with %s', (message, attempt) => {
  expect(attempt).toThrow(message)
  expect(attempt).toThrow(/^"orders": (?!.*secret)/)
  expect(attempt).toThrow(expect.objectContaining({ code: 'INVALID_KEY' }))
})
