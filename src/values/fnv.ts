/** FNV-1a, in 32 bits. It is part of stored formats, so it must never change. */
export function fnv(text: string): number {
  let hash = 0x811c_9dc5
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x0100_0193)
  return hash
}
