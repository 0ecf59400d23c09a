/** Does nothing, for a callback or an outcome that does not matter. */
export function ignore(): void {}
