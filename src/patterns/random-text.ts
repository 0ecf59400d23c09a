/** `node:crypto` is loaded on first use, so that those who only cache do not wait for it at import. */
export function randomText(bytes: number): string {
  return process.getBuiltinModule('node:crypto').randomBytes(bytes).toString('base64url')
}
