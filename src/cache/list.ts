/**
 * An array for a short-lived object. After one burst of slow loads V8 would put every array from a literal
 * in the old generation, where each keeps its items alive long after their use.
 */
export function listOf<Item>(...items: Item[]): Item[] {
  return items
}
