import { ValueError } from '../errors.js'
import { type Classes, type Codec, defineField, hasHiddenFields, type ListedClass } from './classes.js'
import { BUILT_IN_KINDS, BYTE_KINDS, type Fields, isObject, kindOf, pathOf, type Step } from './kind.js'
import { dateAt, freezeCollection } from './read-only.js'
import { BYTES, bytesOfName, bytesOfPrimitive, bytesOfUnlisted } from './size.js'

const MAX_NESTING = 500
/** A walk that gets this deep or this long may be in a cycle, and starts again, remembering what it saw. */
const QUICK_WALK = { depth: 24, objects: 1_000_000 }
const START_AGAIN = Symbol()

/** What it takes to bring a value back from text as it was. */
export enum Needs {
  Json = 0,
  Marks = 1,
  More = 2,
}

/** What a walk makes of a value. */
export enum Makes {
  /** It only looks. */
  Nothing,
  FrozenCopy,
  MutableCopy,
  /** Of a frozen copy: the same, with new exposed parts. */
  View,
}

/** The first instance of a class that is not listed. */
export interface Unlisted {
  path: string
  kind: string
}

/** The parts of frozen copies that a caller could change, such as Buffers, and everything that leads to one. */
const exposed = new WeakSet<object>()

export function notStorable(path: string, what: string): ValueError {
  return new ValueError(
    `${path} is ${what}, which would not come back from the store as it went in. ` +
      'Use plain data there. A cache resource can convert it with a `codec`.',
  )
}

/** With `isForText`, it refuses what text cannot carry, and a copy leaves out what text leaves out. */
export function walk(value: unknown, makes: Makes, classes: Classes, isForText: boolean): Walk {
  try {
    return new Walk(value, makes, classes, isForText, false)
  } catch (error) {
    if (error !== START_AGAIN) throw error
    return new Walk(value, makes, classes, isForText, true)
  }
}

/** One pass over a value, which copies it, measures it, and finds what encoding it takes. */
export class Walk {
  readonly value: unknown
  bytes = 0
  needs = Needs.Json
  unlisted: Unlisted | undefined = undefined
  hasExposedParts = false

  /** Only a careful walk has these two. A quick one takes the value for a tree that has nothing to report. */
  private copies: Map<object, unknown> | undefined
  private readonly steps: Step[] | undefined
  private objectsLeft = QUICK_WALK.objects
  /** An object leads to an exposed part if this rises while the walk is inside it. */
  private exposures = 0
  private measured: Set<object> | undefined = undefined

  constructor(
    given: unknown,
    private makes: Makes,
    private readonly classes: Classes,
    private readonly isForText: boolean,
    isCareful: boolean,
  ) {
    this.copies = isCareful ? new Map() : undefined
    this.steps = isCareful ? [] : undefined
    if (isCareful) this.needs = Needs.More
    this.value = this.visit(given, 0, '')
  }

  /** `step` leads to the value from its parent, which is `depth - 1` levels down. */
  private visit(value: unknown, depth: number, step: Step): unknown {
    this.bytes += BYTES.slot + bytesOfPrimitive(value)
    // Kept small, so that V8 puts it into the loops.
    return isJsonPrimitive(value) ? value : this.visitOther(value, depth, step)
  }

  private visitOther(value: unknown, depth: number, step: Step): unknown {
    if (this.steps !== undefined) this.steps[depth] = step
    if (typeof value === 'object') return this.visitObject(value as object, depth)
    if (typeof value === 'number') this.needs |= Needs.More
    else if (value === undefined || typeof value === 'bigint') this.needs |= Needs.Marks
    else if (this.isForText) throw notStorable(this.pathTo(depth), `a ${typeof value}`)
    return value
  }

  private visitObject(value: object, depth: number): unknown {
    if (this.makes === Makes.View && !exposed.has(value)) return value
    if (this.copies === undefined) {
      if (depth > QUICK_WALK.depth || --this.objectsLeft < 0) throw START_AGAIN
    } else if (this.copies.has(value)) {
      // In a cycle, it is too early to know where this leads.
      this.exposures++
      return this.copies.get(value)
    } else if (depth >= MAX_NESTING) {
      return this.tooDeep(value, depth)
    }
    const exposuresBefore = this.exposures
    const copy = this.copyOf(value, depth)
    if (this.exposures !== exposuresBefore && this.makes === Makes.FrozenCopy) exposed.add(copy)
    return copy
  }

  private copyOf(value: object, depth: number): object {
    const prototype = Object.getPrototypeOf(value)
    if (prototype === Object.prototype) return this.copyFields(value as Fields, depth, !this.isForText)
    if (prototype === Array.prototype) return this.copyItems(value as unknown[], depth)

    const listed = this.classes.of(value)
    const kind = listed === undefined ? kindOf(value) : undefined
    if (kind === 'Object') return this.copyFields(value as Fields, depth, false)
    if (kind === 'Array') return this.copyItems(value as unknown[], depth)
    if (kind === 'Date') return this.copyDate(value as Date)

    this.needs |= Needs.More
    if (listed?.codec) return this.copyThrough(listed.codec, listed.name, value, depth)
    if (kind === undefined || kind === 'NullObject') return this.copyInstance(value, listed, depth)
    if (kind === 'Map') return this.copyMap(value as Map<unknown, unknown>, depth)
    if (kind === 'Set') return this.copySet(value as Set<unknown>, depth)
    return BUILT_IN_KINDS.has(kind) ? this.copyExposed(value, kind) : this.share(value, kind, depth)
  }

  private copyFields(source: Fields, depth: number, keepsSymbols: boolean): object {
    this.bytes += BYTES.object
    const isCopying = this.makes !== Makes.Nothing
    // A spread takes symbol-keyed fields along. Without the prototype, V8 may give each frozen copy its own shape.
    const startsEmpty = isCopying && !keepsSymbols
    const copy: Fields = startsEmpty ? {} : isCopying ? { __proto__: Object.prototype, ...source } : source
    this.copies?.set(source, copy)
    const fields = startsEmpty ? source : copy
    let index = 0
    for (const name in fields) {
      this.bytes += bytesOfName(name, index++)
      const field = fields[name]
      const copied = this.visit(field, depth + 1, name)
      if (!startsEmpty && (!isCopying || copied === field)) continue
      if (name === '__proto__') defineField(copy, name, copied)
      else copy[name] = copied
    }
    return this.finished(copy)
  }

  private copyItems(source: unknown[], depth: number): object {
    this.bytes += BYTES.array
    const isCopying = this.makes !== Makes.Nothing
    const copy = isCopying ? new Array(source.length) : source
    this.copies?.set(source, copy)
    for (let i = 0; i < source.length; i++) {
      const item = source[i]
      if (item === undefined && !(i in source)) {
        this.needs |= Needs.More
        continue
      }
      const copied = this.visit(item, depth + 1, i)
      if (isCopying) copy[i] = copied
    }
    return this.finished(copy)
  }

  private copyDate(source: Date): object {
    this.bytes += BYTES.date
    this.needs |= Needs.Marks
    const copy = this.makes === Makes.Nothing ? source : dateAt(source.getTime(), this.freezes())
    this.copies?.set(source, copy)
    return copy
  }

  private copyMap(source: Map<unknown, unknown>, depth: number): object {
    this.bytes += BYTES.collection + source.size * BYTES.entry
    const copy = this.makes === Makes.Nothing ? source : new Map()
    this.copies?.set(source, copy)
    let index = 0
    for (const [key, item] of source) {
      const copiedKey = this.visitMember(key, depth + 1, index)
      const copied = this.visit(item, depth + 1, index++)
      if (copy !== source) copy.set(copiedKey, copied)
    }
    return this.freezes() ? freezeCollection(copy) : copy
  }

  private copySet(source: Set<unknown>, depth: number): object {
    this.bytes += BYTES.collection + source.size * (BYTES.entry / 2)
    const copy = this.makes === Makes.Nothing ? source : new Set()
    this.copies?.set(source, copy)
    let index = 0
    for (const member of source) {
      const copied = this.visitMember(member, depth + 1, index++)
      if (copy !== source) copy.add(copied)
    }
    return this.freezes() ? freezeCollection(copy) : copy
  }

  /** An object is looked up by identity, so it must be the same copy wherever else the value holds it. */
  private visitMember(member: unknown, depth: number, index: number): unknown {
    if (isObject(member) && this.copies === undefined) throw START_AGAIN
    return this.visit(member, depth, index)
  }

  /** An instance of a bare class, or an object without a prototype. */
  private copyInstance(source: object, listed: ListedClass | undefined, depth: number): object {
    if (listed && hasHiddenFields(source)) {
      return this.share(source, `${listed.name} (whose hidden fields need encode and decode)`, depth)
    }
    this.bytes += listed ? BYTES.object : BYTES.collection
    const copy = this.makes === Makes.Nothing ? source : Object.create(Object.getPrototypeOf(source))
    this.copies?.set(source, copy)
    let wrapsBytes = false
    for (const name of Object.keys(source)) {
      const field = (source as Fields)[name]
      const isOwnClass = listed !== undefined && field === listed.class
      const copied = isOwnClass ? field : this.visit(field, depth + 1, name)
      if (copy !== source) defineField(copy, name, copied)
      if (listed === undefined) this.bytes += BYTES.entry
      else wrapsBytes ||= ArrayBuffer.isView(field) && copied !== field
    }
    // An ObjectId may note its hex in a field on first use. That harms nobody: for its bytes, each caller has a copy.
    return wrapsBytes ? copy : this.finished(copy)
  }

  /** The instance owns its data, so that is copied apart from the rest, and is not frozen. */
  private copyThrough(codec: Codec, name: string, source: object, depth: number): object {
    const { makes, copies } = this
    if (makes === Makes.Nothing && !this.isForText) return this.measure(source)
    this.makes = makes === Makes.Nothing ? makes : Makes.MutableCopy
    this.copies = copies && new Map()
    const data = this.visit(codec.encode(source), depth + 1, 'encoded')
    this.makes = makes
    this.copies = copies
    const copy = makes === Makes.Nothing ? source : codec.decode(data)
    if (!isObject(copy) || this.classes.of(copy)?.codec !== codec) {
      throw new ValueError(`${this.pathTo(depth)}: the \`decode\` of ${name} must return an instance of it.`)
    }
    return this.expose(source, copy)
  }

  private copyExposed(source: object, kind: string): object {
    const isBytes = BYTE_KINDS.has(kind)
    this.bytes += isBytes ? (source as Uint8Array).byteLength : bytesOfPrimitive(String(source))
    return this.expose(source, this.makes === Makes.Nothing ? source : cloneBuiltIn(source, kind))
  }

  private expose(source: object, copy: object): object {
    this.bytes += BYTES.native
    this.copies?.set(source, copy)
    this.exposures++
    this.hasExposedParts = true
    return copy
  }

  private share(instance: object, kind: string, depth: number): object {
    this.unlisted ??= { path: this.pathTo(depth), kind }
    return this.measure(instance)
  }

  private measure(instance: object): object {
    this.measured ??= new Set()
    this.bytes += bytesOfUnlisted(instance, this.measured)
    return instance
  }

  private tooDeep(value: object, depth: number): object {
    const what = `nested more than ${MAX_NESTING} levels deep`
    if (this.isForText) throw notStorable(this.pathTo(depth), what)
    if (this.makes === Makes.Nothing) return value
    throw new ValueError(`The value is ${what}. Set \`freeze: false\` to cache it.`)
  }

  private pathTo(depth: number): string {
    if (this.steps === undefined) throw START_AGAIN
    return pathOf('value', this.steps.slice(1, depth + 1))
  }

  private freezes(): boolean {
    return this.makes === Makes.FrozenCopy || this.makes === Makes.View
  }

  private finished(copy: object): object {
    return this.freezes() ? Object.freeze(copy) : copy
  }
}

function isJsonPrimitive(value: unknown): boolean {
  if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0)
  return typeof value === 'string' || typeof value === 'boolean' || value === null
}

function cloneBuiltIn(source: object, kind: string): object {
  if (kind === 'RegExp') return new RegExp(source as RegExp)
  if (kind === 'URL') return new URL(String(source))
  if (kind === 'URLSearchParams') return new URLSearchParams(source as URLSearchParams)
  if (kind !== 'Buffer') return (source as Uint8Array).slice()
  // `Buffer.from` would take a small one from Node's pool, and keep the whole pool alive.
  const copy = Buffer.alloc((source as Buffer).length)
  copy.set(source as Buffer)
  return copy
}
