const MAX_DEPTH = 64

function mix(hash: number, word: number): number {
  const mixed = Math.imul(hash ^ word, 0x9e37_79b1)
  return mixed ^ (mixed >>> 15)
}

function mixText(seed: number, text: string): number {
  let hash = mix(seed, text.length)
  for (let i = 0; i < text.length; i++) hash = mix(hash, text.charCodeAt(i))
  return hash
}

function hashOf(value: unknown, depth: number, seen: Map<object, number>): number {
  if (typeof value === 'string') return mixText(1, value)
  if (typeof value === 'number' && value === (value | 0)) return mix(mix(2, value), 2)
  if (typeof value !== 'object' || value === null) return mixText(3, String(value))
  let hash = seen.get(value)
  if (hash !== undefined || depth > MAX_DEPTH) return hash ?? 0
  seen.set(value, 0)

  hash = 4
  if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) {
    const view = value instanceof ArrayBuffer ? new DataView(value) : value
    for (const byte of new Uint8Array(view.buffer, view.byteOffset, view.byteLength)) hash = mix(hash, byte)
  } else if (Symbol.iterator in value) {
    for (const item of value as Iterable<unknown>) hash = mix(hash, hashOf(item, depth + 1, seen))
  } else if ('toJSON' in value && typeof value.toJSON === 'function') {
    hash = hashOf(value.toJSON(), depth + 1, seen)
  } else {
    // A sum, since a source may return the same fields in another order.
    for (const name of Object.keys(value)) {
      hash = (hash + mixText(hashOf(value[name as keyof object], depth + 1, seen), name)) | 0
    }
  }
  seen.set(value, hash)
  return hash
}

const NOTHING_SEEN = new Map<object, number>()

/** A 32-bit summary of a value's contents, the same in every process. Equal values have equal ones. */
export function fingerprint(value: unknown): number {
  return hashOf(value, 0, typeof value === 'object' ? new Map() : NOTHING_SEEN)
}
