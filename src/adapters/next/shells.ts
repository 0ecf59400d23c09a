import { createRequire } from 'node:module'
import { join } from 'node:path'
import { warnOf } from '../../listeners.js'

const READER = 'next/dist/server/lib/incremental-cache/file-system-cache.js'
const LAST_DATE = new Date(8.64e15)

/** What Next.js gives each handler's constructor. */
export interface HandlerContext {
  serverDistDir?: string | undefined
  fs?: object | undefined
}

interface Shell {
  kind: string
  html?: string
  postponed?: string | undefined
}

interface Built {
  value: Shell
  cacheControl?: { revalidate: number | false; expire: number | undefined } | undefined
}

interface Reader {
  get(key: string, context: object): Promise<Built | null>
}

/** After its length and React's state, `postponed` has the cached data that the build saw. */
function withoutData(postponed: string): string {
  const length = /^(\d+):/.exec(postponed)
  return length ? `${postponed.slice(0, length[0].length + Number(length[1]))}null` : postponed
}

/** Undefined if Next.js can render it again, as it must to obey the revalidations since the build. */
function asShell({ value, cacheControl }: Built): Built | undefined {
  const { kind, html, postponed } = value
  if (kind === 'PAGES') return { value, cacheControl }
  return html === '' && postponed
    ? { value: { ...value, postponed: withoutData(postponed) }, cacheControl }
    : undefined
}

/**
 * The fallbacks of dynamic routes that only a build can render: those of the Pages Router, and shells that are empty.
 * They hold no data, so they never go out of date. Next's own handler reads them, since it knows the build's layout.
 */
export class Shells {
  private readonly known = new Map<string, Built | undefined>()
  private reader: Reader | undefined = undefined

  constructor(private readonly context: HandlerContext & { serverDistDir: string }) {}

  async find(key: string, context: object): Promise<Built | undefined> {
    if (this.known.has(key)) return this.known.get(key)
    try {
      const built = await this.open()?.get(key, context)
      // Only what the build made is remembered, so requests cannot fill the map.
      if (built) this.known.set(key, asShell(built))
    } catch (error) {
      this.known.set(key, undefined)
      warnOf(error)
    }
    return this.known.get(key)
  }

  private open(): Reader | undefined {
    const { serverDistDir, fs } = this.context
    if (this.reader || fs === undefined) return this.reader
    const { default: FileSystemCache } = createRequire(join(serverDistDir, 'any.js'))(READER)
    // The reader would hide a file that is older than a revalidation of one of its tags.
    const stat = async () => ({ mtime: LAST_DATE })
    this.reader = new FileSystemCache({
      serverDistDir,
      fs: { ...fs, stat },
      flushToDisk: false,
      revalidatedTags: [],
    })
    return this.reader
  }
}
