/** The stored texts of one map, in either store. */
export interface Texts {
  get(key: string): Promise<string | undefined>
  /** `ttlMs` is whole, at least 1, and Infinity for an entry that stays. */
  set(key: string, text: string, ttlMs: number): Promise<unknown>
  delete(key: string): Promise<boolean>
  /** The keys, some at a time. One may come twice, or be gone by the time it is read. */
  keyPages(): AsyncIterable<string[]>
  clear(): Promise<void>
}
