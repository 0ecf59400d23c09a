/** A Lua script. It must be safe to run twice, or late. */
export interface Script {
  readonly source: string
}
