// What JSON cannot carry even with marks goes through devalue. Its reducers here are part of the stored format.
import { parse, stringify } from 'devalue'
import { ValueError } from '../errors.js'
import { type Classes, defineField, type ListedClass } from './classes.js'
import { type Fields, isObject } from './kind.js'

type Named<Data> = [name: string, data: Data]

function reducersFor(classes: Classes) {
  const listedAs = (value: unknown) => (isObject(value) ? classes.of(value) : undefined)
  return {
    Buffer: (value: unknown) => Buffer.isBuffer(value) && !listedAs(value) && [value.toString('base64')],
    Instance(value: unknown) {
      const listed = listedAs(value)
      return listed && !listed.codec && [listed.name, Object.fromEntries(Object.entries(value as Fields))]
    },
    Encoded(value: unknown) {
      const listed = listedAs(value)
      return listed?.codec && [listed.name, listed.codec.encode(value)]
    },
    // A Decimal has its class in a field.
    Class(value: unknown) {
      const listed =
        typeof value === 'function' && value.prototype && listedAs(Object.create(value.prototype))
      return listed && [listed.name]
    },
  }
}

function reviversFor(classes: Classes) {
  const instances = new Map<Named<unknown>, object>()
  function listedAs(name: string, hasCodec: boolean): ListedClass {
    const listed = classes.named(name)
    if (listed === undefined || (listed.codec !== undefined) !== hasCodec) throw new RangeError('Not listed.')
    return listed
  }
  return {
    Buffer: ([base64]: [string]) => Buffer.from(base64, 'base64'),
    // In a cycle, devalue calls this once before the fields are there, and once after.
    Instance(stored: Named<Fields | undefined>) {
      const [name, fields = {}] = stored
      const instance = instances.get(stored) ?? Object.create(listedAs(name, false).class.prototype)
      instances.set(stored, instance)
      for (const field of Object.keys(fields)) defineField(instance, field, fields[field])
      return instance
    },
    Encoded: ([name, data]: Named<unknown>) => listedAs(name, true).codec?.decode(data),
    Class: ([name]: [string]) => listedAs(name, false).class,
  }
}

export function toRichText(value: unknown, classes: Classes): string {
  try {
    // Unlike JSON.stringify, devalue leaves lone surrogates bare, and UTF-8 would lose them.
    return stringify(value, reducersFor(classes)).replace(/[\ud800-\udfff]/gu, (surrogate) =>
      JSON.stringify(surrogate).slice(1, -1),
    )
  } catch (error) {
    const { path = '' } = error as { path?: string }
    throw new ValueError(
      `value${path.replace(/\.get\(.*\)/s, '.get(…)')} cannot be stored: ${(error as Error).message}.`,
    )
  }
}

export function fromRichText(text: string, classes: Classes): unknown {
  return parse(text, reviversFor(classes))
}
