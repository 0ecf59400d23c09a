// `Object.freeze` does not stop the methods of a Date, Map or Set, so these hide them behind ones that throw.

function refusalsFor(type: { name: string; prototype: object }, changes: RegExp): PropertyDescriptorMap {
  function value(): never {
    throw new TypeError(
      `This ${type.name} is cached and shared, so it cannot be changed. ` +
        `Change a copy, as from new ${type.name}(it), or set \`copy: true\`.`,
    )
  }
  const names = Object.getOwnPropertyNames(type.prototype).filter((name) => changes.test(name))
  return Object.fromEntries(names.map((name) => [name, { value }]))
}

// Sixteen setters as own properties would cost each date 2.6 µs, against 0.1 µs for a prototype in between.
// It names Date as its constructor, so that `new date.constructor(date)` is an ordinary date.
class ReadOnlyDate extends Date {}
Object.defineProperties(ReadOnlyDate.prototype, {
  ...refusalsFor(Date, /^set/),
  constructor: { value: Date },
})

const MAP_REFUSALS = refusalsFor(Map, /^(set|delete|clear|getOrInsert.*)$/)
const SET_REFUSALS = refusalsFor(Set, /^(add|delete|clear)$/)

export function dateAt(time: number, isReadOnly: boolean): Date {
  return isReadOnly ? Object.freeze(new ReadOnlyDate(time)) : new Date(time)
}

/** Its prototype stays, so that every kind of comparison takes it for an ordinary one. */
export function freezeCollection<T extends Map<unknown, unknown> | Set<unknown>>(collection: T): T {
  Object.defineProperties(collection, collection instanceof Map ? MAP_REFUSALS : SET_REFUSALS)
  return Object.freeze(collection)
}
