import type { ClassOption } from '../../src/values/classes.js'

declare class Id {
  private constructor()
  static from(hex: string): Id
  hex: string
}
abstract class Entity {}

export const list: ClassOption[] = [
  Id,
  Entity,
  { class: Entity, name: 'entity' },
  { class: Id, encode: (id) => id.hex, decode: (hex) => Id.from(hex) },
  // @ts-expect-error encode needs decode
  { class: Id, encode: (id: Id) => id.hex },
  // @ts-expect-error a name is not a class
  'Id',
]

// @ts-expect-error decode must return the class
export const checked: ClassOption<Id, string> = {
  class: Id,
  encode: (id) => id.hex,
  decode: (hex: string) => hex,
}
