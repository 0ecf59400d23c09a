let crypto: typeof import('node:crypto') | undefined

/** SHA-256 as 43 URL-safe characters. `node:crypto` is slow to load, and most programs never get here. */
export function digest(text: string): string {
  crypto ??= process.getBuiltinModule('node:crypto')
  return crypto.hash('sha256', text, 'base64url')
}
