let last = 0

/** A number higher than all before it. It orders reads, loads and invalidations within one millisecond. */
export function nextOrder(): number {
  return ++last
}
