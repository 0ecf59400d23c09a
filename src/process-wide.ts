/** State that all bundled copies of this library in a process share. */
export function processWide<State>(name: string, create: () => State): State {
  const slot = Symbol.for(`stalebound.2.${name}`)
  if (!(slot in globalThis)) Reflect.defineProperty(globalThis, slot, { value: create() })
  return Reflect.get(globalThis, slot)
}
