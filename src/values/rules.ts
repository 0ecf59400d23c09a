import type { Classes, Codec } from './classes.js'
import { isObject } from './kind.js'
import { decodeTree, decodeValue, isTree, textOf } from './serializer.js'
import { Makes, type Unlisted, type Walk, walk } from './walk.js'

/** A value as the cache holds it. */
export interface Kept {
  value: unknown
  /** What to store. Only `admit` sets it, if values are encoded and nothing is unlisted. */
  text: string | undefined
  /** An estimate of the memory that `value` holds. */
  bytes: number
  /** Whether callers must get `handOut(value)`, since they could change a part of `value` itself. */
  needsHandOut: boolean
  /** The first instance of an unlisted class. It is shared as it is. */
  unlisted: Unlisted | undefined
}

export interface ValueOptions {
  classes: Classes
  freeze: boolean
  codec: Codec | undefined
  /** Whether the store holds text. Otherwise the codec is not used. */
  isEncoded: boolean
}

const isNothing = (value: unknown) => value === undefined || value === null

/** How one resource keeps its values, so that a hit equals the miss and no caller can change what another reads. */
export class ValueRules {
  private readonly classes: Classes
  private readonly makes: Makes
  private readonly codec: Codec | undefined
  private readonly isEncoded: boolean
  private readonly reportsUnlisted: boolean
  /** For each result of the codec that only the codec can copy, the text to make another from. */
  private readonly textOfResult = new WeakMap<object, string>()

  constructor({ classes, freeze, codec, isEncoded }: ValueOptions) {
    this.classes = classes
    this.makes = freeze ? Makes.FrozenCopy : Makes.Nothing
    this.codec = isEncoded ? codec : undefined
    this.isEncoded = isEncoded
    this.reportsUnlisted = isEncoded || codec === undefined
  }

  /** Takes in what a loader or a write supplied. Throws a `ValueError` if it cannot be cached. */
  admit(given: unknown): Kept {
    if (this.codec && !isNothing(given)) return this.admitThrough(this.codec, given)
    const walked = walk(given, this.makes, this.classes, this.isEncoded)
    const text = this.isEncoded && !walked.unlisted ? textOf(walked, this.classes) : undefined
    return this.kept(walked, text, this.reportsUnlisted ? walked.unlisted : undefined)
  }

  /** Takes in what the store held. Throws if it is corrupt, or names a class that is not listed. */
  decode(text: string): Kept {
    if (this.codec === undefined && isTree(text)) {
      const { value, bytes } = decodeTree(text, this.makes === Makes.FrozenCopy)
      return { value, text: undefined, bytes, needsHandOut: false, unlisted: undefined }
    }
    const walked = this.walkDecoded(text, this.makes)
    const kept = this.kept(walked, undefined, undefined)
    if (walked.unlisted) {
      // Private fields cannot be measured.
      kept.bytes = Math.max(kept.bytes, text.length)
      kept.needsHandOut = this.makes === Makes.FrozenCopy
      this.textOfResult.set(kept.value as object, text)
    }
    return kept
  }

  /** One caller's view of a kept value: frozen as usual, with its own copies of what cannot be frozen. */
  handOut(value: unknown): unknown {
    const text = this.textBehind(value)
    if (text !== undefined) return this.walkDecoded(text, Makes.FrozenCopy).value
    return walk(value, Makes.View, this.classes, false).value
  }

  /** A deep copy of a kept value, in which everything can be changed. Unlisted instances are still shared. */
  mutableCopy(value: unknown): unknown {
    const text = this.textBehind(value)
    if (text !== undefined) return this.decoded(text)
    return walk(value, Makes.MutableCopy, this.classes, false).value
  }

  private admitThrough(codec: Codec, given: unknown): Kept {
    const encoded = walk(codec.encode(given), Makes.Nothing, this.classes, true)
    const text = encoded.unlisted ? undefined : textOf(encoded, this.classes)
    if (text === undefined || this.makes === Makes.Nothing) {
      return this.kept(walk(given, this.makes, this.classes, false), text, encoded.unlisted)
    }
    // The miss gets what a hit would get.
    const kept = this.decode(text)
    kept.text = text
    return kept
  }

  private decoded(text: string): unknown {
    const stored = decodeValue(text, this.classes)
    return this.codec && !isNothing(stored) ? this.codec.decode(stored) : stored
  }

  private walkDecoded(text: string, makes: Makes): Walk {
    return walk(this.decoded(text), makes, this.classes, false)
  }

  private textBehind(value: unknown): string | undefined {
    return this.codec && isObject(value) ? this.textOfResult.get(value) : undefined
  }

  private kept(walked: Walk, text: string | undefined, unlisted: Unlisted | undefined): Kept {
    const needsHandOut = walked.hasExposedParts && this.makes === Makes.FrozenCopy
    return { value: walked.value, text, bytes: walked.bytes, needsHandOut, unlisted }
  }
}
