/** SHA-256 as 43 URL-safe characters. `node:crypto` is slow to load, and most programs never get here. */
export function digest(text: string): string {
  return process.getBuiltinModule('node:crypto').createHash('sha256').update(text).digest('base64url')
}
