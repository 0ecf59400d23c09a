// Next.js and Vite evaluate a module once for each bundle, and in development again at each save.
import { systemClock } from '../time/clock.js'
import { fingerprint } from '../ttl/fingerprint.js'

/** Declarations that come closer together than this are from one save, or from none. */
const ONE_SAVE_MS = 1000

export const isInDevelopment = () => process.env.NODE_ENV === 'development'

export const codeOf = (options: unknown[]) =>
  fingerprint(options.filter((option) => typeof option === 'function').map(String)) >>> 0

/** Gives changed code a version of its own, so that it does not get the old code's entries. */
export class CodeVersions {
  private readonly lastDeclared = new Map<string, { readonly at: number; readonly save: string }>()

  /** `functions` may hold anything else too. In production the user's own version is all that counts. */
  versionOf(name: string, own: string, functions: unknown[]): string {
    if (process.env.NODE_ENV === 'production') return own
    return `${own}#${codeOf(functions).toString(36)}${isInDevelopment() ? this.saveOf(name) : ''}`
  }

  /** A function's text does not show that something it calls has changed, so a later declaration starts afresh. */
  private saveOf(name: string): string {
    const at = systemClock.now()
    const last = this.lastDeclared.get(name)
    const save = last && at - last.at < ONE_SAVE_MS ? last.save : `.${Math.random().toString(36).slice(2, 8)}`
    this.lastDeclared.set(name, { at, save })
    return save
  }
}
