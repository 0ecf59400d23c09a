import { OptionError } from '../../errors.js'
import type { LoadContext } from '../types.js'
import type { Load } from './load.js'

/** The method by which `context.read` reaches a resource, also one from another bundled copy of this library. */
export const READ_WITHIN = Symbol.for('stalebound.2.readWithin')

interface Readable {
  [READ_WITHIN]?(load: Load, arg: unknown): Promise<never>
}

/** The second argument of a loader. Getters, so that it can destructure what it needs and pays for nothing else. */
export class Context implements LoadContext {
  readonly #load: Load
  readonly #previous: (load: Load) => unknown

  constructor(load: Load, previous: (load: Load) => unknown) {
    this.#load = load
    this.#previous = previous
  }

  get signal(): AbortSignal {
    return this.#load.signal()
  }

  get previous(): unknown {
    return this.#previous(this.#load)
  }

  get read(): LoadContext['read'] {
    return async (resource, key) => {
      const reading = (resource as Readable | undefined)?.[READ_WITHIN]?.(this.#load, key)
      if (reading) return await reading
      throw new OptionError(
        `${this.#load.owner}: context.read takes a resource from cache.resource(), then a key.`,
      )
    }
  }

  get aged(): LoadContext['aged'] {
    return (duration) => this.#load.aged(duration)
  }
}
