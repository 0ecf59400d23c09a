// What Redis holds may be cut short, overwritten or from another program. It must then count as nothing.
import fc from 'fast-check'
import { ValueError } from 'stalebound'
import { expect, test } from 'vitest'
import { FORMAT, formatValue, parseHead, parsePage, StoredValue } from '../../src/backends/redis/protocol.js'
import { Changes } from '../../src/follow/changes.js'
import { planOf } from '../../src/follow/plan.js'
import { Progress } from '../../src/follow/progress.js'
import { decodeValue, encodeValue } from '../../src/values/serializer.js'
import { damaged, mistyped, runs } from './damage.js'

const anyText = fc.string({ unit: fc.constantFrom(...'a \n\t"\\{\0é😀', '\ud800') })
const isOptional = (value, check) => value === undefined || check(value)
const isText = (value) => typeof value === 'string'

const OFFER = {
  text: '{"a":1}',
  since: 0,
  expiresAt: 900,
  leadMs: 9,
  windowMs: 300,
  tags: ['t', 'u'],
  note: 'n',
  inheritedMs: 4,
  isStale: true,
  boundUntil: 800,
  endsAt: 700,
  proof: { proofId: 'p', provableTo: 600, loadMs: 3 },
}
const stored = (offer) => `${FORMAT} epoch 77 ${formatValue({ ...OFFER, ...offer }, 5000, 40)}`

test('a stored value keeps its text, tags and note apart', () => {
  const check = (text, tags, note) => {
    const value = new StoredValue(stored({ text, tags, note }))
    expect(value).toMatchObject({ text, id: 77, changedAt: 40, since: 5000, ttlMs: 900, extras: { tags } })
    expect(value.extras.note ?? '').toBe(note)
  }
  fc.assert(fc.property(anyText, fc.array(anyText), anyText, check), runs(200))
})

test('a damaged stored value is refused, or each of its fields has its type', () => {
  const good = stored({})
  const [extras] = /\{.*/.exec(good)
  const texts = fc.oneof(
    damaged(good),
    mistyped(extras).map((wrong) => good.replace(extras, wrong)),
  )
  const check = (text) => {
    const { extras, epoch, isForeign: _, text: value, ...header } = new StoredValue(text)
    if (extras === undefined) return true
    const { tags = [], note = '', inheritedMs = 0, boundMs = 0, endMs = 0, proofId = '' } = extras
    const numbers = [...Object.values(header), inheritedMs, boundMs, endMs]
    return numbers.every(Number.isFinite) && [epoch, value, note, proofId, ...tags].every(isText)
  }
  fc.assert(fc.property(texts, check), runs(1000))
})

test.each([
  ['JSON', { a: [1, 'x'] }],
  ['marked JSON', { at: new Date(5), big: 7n, gone: undefined, text: '~' }],
  [
    'rich text',
    [new Map([['a', new Set([1])]]), Buffer.from('hi'), /x/g, new Uint16Array(2), { a: Number.NaN }],
  ],
])('damaged %s decodes or throws a ValueError, and touches no prototype', (_, value) => {
  const text = encodeValue(value)
  const [mark] = /^[@~]?/.exec(text)
  const texts = fc.oneof(
    damaged(text),
    mistyped(text.slice(mark.length)).map((json) => mark + json),
  )
  const inherited = () => [Object, Array].map(({ prototype }) => Reflect.ownKeys(prototype).length)
  const before = inherited()
  const check = (wrong) => {
    try {
      decodeValue(wrong)
    } catch (error) {
      expect(error).toBeInstanceOf(ValueError)
    }
  }
  fc.assert(fc.property(texts, check), runs(400))
  expect(inherited()).toEqual(before)
})

test("a ledger's page counts only in its own epoch", () => {
  const head = parseHead(`${FORMAT} epoch 3 2 1 `)
  const check = (text) => {
    const { id, text: content } = parsePage(text, head)
    const [, digits = '0', rest = ''] = new RegExp(`^${FORMAT} epoch (\\d+) (.*)$`, 's').exec(text) ?? []
    expect([id, content]).toEqual([Number(digits), rest])
  }
  fc.assert(fc.property(damaged(`${FORMAT} epoch 12 {"a": 1}`), check), runs(500))
})

test('a damaged page proves nothing past its own write, and the next poll can use it', () => {
  const targets = [{ table: 't', column: 'id', isKey: true }, { table: 't', column: 'owner' }, { table: 'u' }]
  const plan = planOf({ resource: 'row', version: '', commitWindowMs: 3000, lagMs: 0, targets })
  const good = Object.assign(new Progress(), { cursor: '7', provenAt: 900, poller: 'a', pollsUntil: 1200 })
  const gap = { reason: 'reset', message: 'Restored.' }
  good.standings.set(plan.id, { plan, until: 60_000, provesAfter: 5, isUnsettled: true, gap })
  const of = (text) => Progress.of({ id: 1_000_000, text })
  expect(of(good.toText())).toEqual(good)

  const changed = ['id', 'owner'].map((column) => ({ table: 't', column, value: '1' }))
  const changes = new Changes({ source: 'db', cursor: '8', changes: changed }, {})
  const check = (text) => {
    const { provenAt, pollsUntil, cursor, standings } = of(text)
    expect(provenAt).toBeLessThanOrEqual(1000)
    expect([Number.isFinite(pollsUntil), isOptional(cursor, isText)]).toEqual([true, true])
    for (const standing of standings.values()) {
      // A plan that differs from the one with its id would drop the wrong entries, and still prove the right ones.
      if (standing.plan.id === plan.id) expect(standing.plan).toEqual(plan)
      expect(Number.isFinite(standing.until) && isOptional(standing.provesAfter, Number.isFinite)).toBe(true)
      changes.applyTo(standing, false, { keys: [], tags: new Set() }, false)
    }
  }
  fc.assert(fc.property(fc.oneof(damaged(good.toText()), mistyped(good.toText())), check), runs(1000))
})
