let loaded: typeof import('node:crypto') | undefined

/** Loaded on first use, so that those who only cache do not wait for it at import. */
function nodeCrypto() {
  loaded ??= process.getBuiltinModule('node:crypto')
  return loaded
}

export function randomText(bytes: number): string {
  return nodeCrypto().randomBytes(bytes).toString('base64url')
}

export function digest(text: string): string {
  return nodeCrypto().hash('sha256', text, 'base64url')
}
