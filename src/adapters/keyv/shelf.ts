/** The entries of one Keyv namespace, in either store. */
export interface Shelf {
  get(key: string): Promise<string | undefined>
  /** `ttlMs` is whole, at least 1, and Infinity for an entry that stays. */
  set(key: string, text: string, ttlMs: number): Promise<unknown>
  delete(key: string): Promise<boolean>
  clear(): Promise<void>
}
