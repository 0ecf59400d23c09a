const SLOTS = 16_384

/** As the server does it. cluster-key-slot is wrong about a key with `{}` before another `}`. */
function slotOf(key: string): number {
  const open = key.indexOf('{')
  const close = open < 0 ? -1 : key.indexOf('}', open)
  let crc = 0
  for (const byte of Buffer.from(close > open + 1 ? key.slice(open + 1, close) : key)) {
    crc ^= byte << 8
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff
  }
  return crc % SLOTS
}

const tags = new Map<number, string>()
let tried = 0

/** A short hash tag that puts a key of ours in the Cluster slot of a plain key, so one script can see both. */
export function tagInSlotOf(key: string): string {
  const slot = slotOf(key)
  while (!tags.has(slot)) {
    const tag = (tried++).toString(36)
    if (!tags.has(slotOf(tag))) tags.set(slotOf(tag), tag)
  }
  return tags.get(slot) as string
}
