import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Classes } from '../../src/values/classes.js'
import { ValueRules } from '../../src/values/rules.js'
import { decodeValue, encodeValue, isTree } from '../../src/values/serializer.js'

const lookalikes = fc.constantFrom('~', '~~', '~D5', '~U', '~B1', '~x', '@', '\ud800')
const leaf = fc.oneof(
  fc.string(),
  lookalikes,
  fc.date(),
  fc.bigInt(),
  fc.integer(),
  fc.constantFrom(null, undefined),
)
const name = fc.oneof(fc.string(), lookalikes, fc.constant('__proto__'))
const { row } = fc.letrec((tie) => ({
  row: fc.oneof(
    { maxDepth: 3 },
    leaf,
    fc.array(tie('row')),
    fc.dictionary(name, tie('row'), { noNullPrototype: true }),
  ),
}))

test('rows with dates, bigints and undefined come back as they were, from a hit and a miss', () => {
  const classes = new Classes('classes', [])
  const rules = new ValueRules({ classes, freeze: true, codec: undefined, isEncoded: true })
  const check = (value) => {
    const text = Buffer.from(encodeValue(value)).toString()
    expect(isTree(text)).toBe(true)
    expect(decodeValue(text)).toStrictEqual(value)
    expect(rules.decode(text).value).toStrictEqual(value)
    expect(rules.admit(value)).toMatchObject({ text })
    expect(rules.admit(value).value).toStrictEqual(value)
  }
  fc.assert(fc.property(row, check), { seed: 1, numRuns: 500 })
})

test('the stored spellings do not change', () => {
  expect(encodeValue({ a: '~' })).toBe('{"a":"~"}')
  expect(encodeValue([new Date(5), 7n, undefined, '~'])).toBe('@["~D5","~B7","~U","~~"]')
})

test('a hole in an array stays a hole', () => {
  const sparse = Object.assign(new Array(3), { 2: new Date(1) })
  expect(decodeValue(encodeValue(sparse))).toStrictEqual(sparse)
})

test.each(['@', '@["~x"]', '@"~B1.5"'])('%s is corrupt', (text) => {
  expect(() => decodeValue(text)).toThrow('corrupt')
})

test('the stored spelling of richer values does not change', () => {
  const shared = { n: Number.NaN }
  expect(encodeValue([new Map([['a', shared]]), shared, Buffer.from('hi')])).toBe(
    '~[[1,3,4],["Map",2,3],"a",{"n":-3},["Buffer",5],[6],"aGk="]',
  )
})

test('without a list of classes, an instance is refused with its path', () => {
  class Money {}
  expect(() => encodeValue({ lines: [new Money()] })).toThrow('value.lines[0] is an instance of Money')
})

test('half of a surrogate pair in a Map survives UTF-8', () => {
  const value = new Map([['\ud83d', 'a\ude00😀']])
  expect(decodeValue(Buffer.from(encodeValue(value)).toString())).toEqual(value)
})
