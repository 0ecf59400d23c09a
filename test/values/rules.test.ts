import assert from 'node:assert'
import { inspect } from 'node:util'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { Decimal, Line, Money, money, Order, rulesFor } from './examples.js'

const served = (rules, kept) => (kept.needsHandOut ? rules.handOut(kept.value) : kept.value)
const times = (length, make) => Array.from({ length }, (_, i) => make(i))
const nested = (depth) => times(depth, () => 0).reduce((inner) => [inner], 0)

describe.each(['in process', 'a miss on Redis', 'a hit on Redis'])('%s', (tier) => {
  const isEncoded = tier !== 'in process'
  function keep(given, options = {}) {
    const rules = rulesFor({ isEncoded, ...options })
    const admitted = rules.admit(given)
    const kept = tier === 'a hit on Redis' ? rules.decode(Buffer.from(admitted.text).toString()) : admitted
    return { kept, read: () => served(rules, kept), copy: () => rules.mutableCopy(kept.value) }
  }

  test('any data comes back equal, in a view and in a copy, also as part of another value', () => {
    const data = fc.anything({
      withBigInt: true,
      withDate: true,
      withMap: true,
      withSet: true,
      withTypedArray: true,
      withSparseArray: true,
      withNullPrototype: true,
      key: fc.constantFrom('a', 'b', '~', '0', 'toString'),
    })
    const check = (value) => {
      const { read, copy } = keep(value)
      expect(read()).toStrictEqual(value)
      expect(copy()).toStrictEqual(value)
      expect(keep([read()]).read()).toStrictEqual([value])
      expect(keep(value, { freeze: false }).read()).toStrictEqual(value)
    }
    fc.assert(fc.property(data, check), { seed: 1, numRuns: 300 })
  })

  test('a change to a Date, Map or Set throws, and a hit needs no copy', () => {
    const given = { at: new Date(5), map: new Map([[{ id: 1 }, [1]]]), set: new Set([{ id: 2 }]) }
    const { kept, read } = keep(given)
    const { at, map, set } = read()
    const setters = Object.getOwnPropertyNames(Date.prototype).filter((name) => name.startsWith('set'))
    const changes = [
      ...setters.map((name) => () => at[name](1)),
      ...['set', 'delete', 'clear'].map((name) => () => map[name](1)),
      ...['add', 'delete', 'clear'].map((name) => () => set[name](1)),
      ...[at, map, set, ...map.keys(), ...map.values(), ...set].map(
        (part) => () => Object.assign(part, { x: 1 }),
      ),
      () =>
        keep({ at: new Date(5) })
          .read()
          .at.setTime(1),
    ]
    for (const change of changes) expect(change).toThrow(TypeError)
    expect([kept.needsHandOut, read()]).toStrictEqual([false, given])
    given.at.setTime(6)
    given.set.clear()
    expect([at.getTime(), set.size]).toEqual([5, 1])
  })

  test('they still pass for the real thing', () => {
    const given = { at: new Date(5), map: new Map([['a', 1]]), set: new Set([1]) }
    const value = keep(given).read()
    expect(inspect(value)).toBe(inspect(given))
    expect(JSON.stringify(value)).toBe(JSON.stringify(given))
    assert.deepStrictEqual(structuredClone(value), given)
    assert.deepStrictEqual([value.map, value.set], [given.map, given.set])
    expect(value.at).toBeInstanceOf(Date)
    expect(new value.at.constructor(value.at).setTime(6)).toBe(6)
  })

  test('an object that is a key is found by the copy of it that the value holds', () => {
    const user = { id: 1, avatar: Buffer.from('a') }
    const { read, copy } = keep({ user, roles: new Map([[user, 'admin']]), online: new Set([user]) })
    for (const value of [read(), copy()])
      expect([value.roles.get(value.user), value.online.has(value.user)]).toEqual(['admin', true])
  })

  test.each([
    [() => Buffer.from('ab'), (it) => it.fill(0)],
    [() => new Float64Array([1]), (it) => it.fill(0)],
    [() => new Uint8Array([1]).buffer, (it) => new Uint8Array(it).fill(0)],
    [() => /a/g, (it) => it.test('a')],
    [() => new URL('https://example.com/?a=1'), (it) => it.searchParams.set('a', '2')],
    [() => new URLSearchParams('a=1'), (it) => it.set('a', '2')],
    [() => new Money([1]), (it) => it.cents.push(2)],
  ])('each caller has its own %s, and shares the rest', (make, change) => {
    const stateOf = (it) => [inspect(it), it.lastIndex, it.cents]
    const given = { parts: new Map([[1, [make()]]]), rest: { a: 1 } }
    const { read } = keep(given, { classes: [money] })
    const first = read()
    for (const value of [given, first]) change(value.parts.get(1)[0])
    expect(stateOf(first.parts.get(1)[0])).not.toEqual(stateOf(make()))
    expect(stateOf(read().parts.get(1)[0])).toEqual(stateOf(make()))
    expect(read().rest).toBe(first.rest)
    expect([first, first.parts.get(1)].every(Object.isFrozen)).toBe(true)
  })

  test('entities keep their classes and their cycles', () => {
    const order = new Order()
    order.lines.push(new Line(order, new Decimal('12')), new Line(order, new Money([5])))
    const { read, copy } = keep(order, { classes: [Order, Line, Decimal, money] })
    read().lines[0].order.lines[1].price.cents.push(6)
    for (const value of [read(), copy()]) {
      expect(value).toStrictEqual(order)
      expect(value.lines[0].order).toBe(value)
      expect([value.count, `${value.lines[0].price}`, value.lines[1].price.cents]).toEqual([2, '12', [5]])
    }
    expect(() => Object.assign(read(), { id: 2 })).toThrow(TypeError)
  })

  test('a mutable copy is ordinary all the way down, and shares nothing', () => {
    const make = () => ({ order: new Order(), map: new Map([[1, { a: 1 }]]), set: new Set([1]) })
    const { read, copy } = keep(make(), { classes: [Order] })
    const mine = copy()
    assert.deepStrictEqual(mine, make())
    mine.order.placedAt.setTime(9)
    mine.order.lines.push(1)
    mine.map.set(2, 2).get(1).a = 2
    mine.set.add(2)
    expect(read()).toStrictEqual(make())
  })

  test('an id may note its hex on first use', () => {
    class ObjectId {
      buffer = Buffer.from([171])
      toString() {
        this.hex ??= this.buffer.toString('hex')
        return this.hex
      }
    }
    expect(`${keep({ id: new ObjectId() }, { classes: [ObjectId] }).read().id}`).toBe('ab')
  })

  test('an own field does not run the setter that it hides, nor set the prototype', () => {
    const order = Object.defineProperty(new Order(), 'count', { value: 7, enumerable: true })
    expect(keep(order, { classes: [Order] }).read().count).toBe(7)
    const value = keep(JSON.parse('{"__proto__":{"admin":true}}')).read()
    expect([value.admin, Object.keys(value)]).toEqual([undefined, ['__proto__']])
  })

  test('values nest 500 levels deep', () => {
    expect(keep(nested(500)).read()).toEqual(nested(500))
    expect(() => keep(nested(501))).toThrow('more than 500 levels')
  })

  test('an encode that leads back to its instance, or a decode that makes something else, is refused', () => {
    const keepWith = (codec) => () => keep([new Money([1])], { classes: [{ ...money, ...codec }] })
    expect(keepWith({ encode: (it) => [it, it] })).toThrow('more than 500 levels')
    expect(keepWith({ decode: (cents) => cents })).toThrow('value[0]: the `decode` of Money must return')
  })

  test.each([true, false])('the size is within a factor of two of the heap, with freeze: %s', (freeze) => {
    setFlagsFromString('--expose-gc')
    const collect = runInNewContext('gc')
    const used = () => {
      collect()
      collect()
      return process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers
    }
    const text = (i, length) => Buffer.from(`${i}`.padEnd(length, 'x')).toString()
    const ratioOf = (make) => {
      const before = used()
      const all = times(20, () => keep(make(), { freeze }).kept)
      for (const kept of all) kept.text = undefined
      const grown = used() - before
      return all.reduce((sum, kept) => sum + kept.bytes, 0) / grown
    }
    for (const make of [
      () => times(600, (id) => ({ id, name: text(id, 40), at: new Date(), sizes: ['S', 'M'] })),
      () => text(1, 200_000),
      () => times(20_000, (i) => i),
      () => times(10_000, (i) => i + 0.5),
      () => Buffer.alloc(200_000),
    ]) {
      expect(ratioOf(make), `${make}`).toSatisfy((ratio) => ratio > 0.5 && ratio < 2)
    }
  })
})

describe.each([false, true])('with isEncoded: %s', (isEncoded) => {
  class Rush extends Order {}
  const hidden = Object.assign(new Order(), { [Symbol('id')]: 1 })

  test.each([
    [new Money([1]), 'Money'],
    [new Rush(), 'Rush'],
    [new Decimal('1'), 'Decimal'],
    [hidden, 'Order (whose hidden fields need encode and decode)'],
  ])('unlisted instance %# is shared and reported', (price, kind) => {
    for (const freeze of [true, false]) {
      const rules = rulesFor({ isEncoded, freeze, classes: [Order] })
      const kept = rules.admit({ a: { b: 1 }, lines: [0, { price }], later: new Error('x') })
      expect(kept).toMatchObject({ text: undefined, unlisted: { path: 'value.lines[1].price', kind } })
      expect(kept.value.lines[1].price).toBe(price)
      expect(Object.isFrozen(price)).toBe(false)
    }
  })

  test('what an unlisted instance holds counts towards the size', () => {
    expect(rulesFor({ isEncoded }).admit(new Line(null, 'x'.repeat(1e5))).bytes).toBeGreaterThan(1e5)
  })

  test('with freeze: false, the value is shared as it is', () => {
    const given = { at: new Date(), bytes: Buffer.from('a') }
    const kept = rulesFor({ isEncoded, freeze: false }).admit(given)
    expect(kept.value).toBe(given)
    expect([kept.needsHandOut, Object.isFrozen(given)]).toEqual([false, false])
  })
})

test('functions and symbols are refused only where values are encoded', () => {
  expect(() => rulesFor().admit({ a: [() => {}] })).toThrow('value.a[0] is a function')
  expect(() => rulesFor().admit(Symbol())).toThrow(expect.objectContaining({ code: 'INVALID_VALUE' }))
  const given = { run() {}, [Symbol.for('meta')]: 1 }
  expect(rulesFor({ isEncoded: false }).admit(given).value).toStrictEqual(given)
  expect(Reflect.ownKeys(rulesFor().admit({ [Symbol.for('meta')]: 1 }).value)).toEqual([])
})

test('in process, freeze: false lifts the limit on nesting', () => {
  const given = nested(5000)
  expect(rulesFor({ isEncoded: false, freeze: false }).admit(given).value).toBe(given)
})

describe('a codec', () => {
  const codec = { encode: ({ price }) => price.cents, decode: (cents) => ({ price: new Money(cents) }) }

  test('gives each caller its own instances', () => {
    const rules = rulesFor({ codec })
    const miss = rules.admit({ price: new Money([1]) })
    expect(miss).toMatchObject({ text: '[1]', unlisted: undefined })
    for (const kept of [miss, rules.decode(miss.text)]) {
      served(rules, kept).price.cents.push(2)
      rules.mutableCopy(kept.value).price.cents.push(3)
      expect(served(rules, kept).price.cents).toEqual([1])
      expect(Object.isFrozen(served(rules, kept))).toBe(true)
    }
  })

  test('whose result is plain data costs a hit nothing', () => {
    const kept = rulesFor({ codec: { encode: JSON.stringify, decode: JSON.parse } }).admit({ a: [1] })
    expect([kept.needsHandOut, Object.isFrozen(kept.value.a)]).toEqual([false, true])
  })

  test('is not used in process, nor for null and undefined', () => {
    const price = new Money([1])
    const kept = rulesFor({ codec, isEncoded: false }).admit({ price })
    expect(kept.value.price).toBe(price)
    expect(kept.unlisted).toBeUndefined()
    const rules = rulesFor({ codec })
    for (const value of [null, undefined]) expect(rules.decode(rules.admit(value).text).value).toBe(value)
  })

  test('that leaves an instance in is reported', () => {
    const kept = rulesFor({ codec }).admit({ price: { cents: [new Order()] } })
    expect(kept).toMatchObject({ text: undefined, unlisted: { path: 'value[0]', kind: 'Order' } })
  })
})

test.each(['', '{', '@["~x"]', '~[["Instance",1],["x"]]'])('%j is corrupt', (text) => {
  expect(() => rulesFor().decode(text)).toThrow('corrupt')
})
