// Finds the PostgreSQL server that the tests run. On Debian it unpacks it; elsewhere it must be on PATH.
import { existsSync, readdirSync, realpathSync } from 'node:fs'
import { cp } from 'node:fs/promises'
import { delimiter, dirname, join } from 'node:path'
import { codename, isDebian, libraryFolders, unpackedForHost } from './debian.js'

const ADVICE = 'Install PostgreSQL, and add the folder of its initdb to PATH.'
const VERSIONS: Record<string, number> = { bullseye: 13, bookworm: 15, trixie: 17 }
/** Most of the tree's size: the compiler of queries, which the tests turn off, and documents. */
const UNUSED = /\/(libLLVM|libz3|llvm|bitcode$|doc$|man$|locale$|perl)[^/]*$/

interface Postgres {
  /** The folder of `initdb` and `postgres`. */
  readonly bin: string
  readonly libraries: string[]
  /** The same programs where any user can run them, for which they may be copied into `folder`. */
  shareIn(folder: string): Promise<Postgres>
}

function inTree(root: string): Postgres {
  const versions = join(root, 'usr/lib/postgresql')
  return {
    bin: join(versions, readdirSync(versions)[0] as string, 'bin'),
    libraries: libraryFolders(root),
    async shareIn(folder) {
      const filter = (path: string) => !UNUSED.test(path.slice(root.length))
      await cp(root, folder, { recursive: true, verbatimSymlinks: true, filter })
      return inTree(folder)
    },
  }
}

function fromPath(): Postgres {
  const folders = (process.env.PATH ?? '').split(delimiter)
  const initdb = folders.map((folder) => join(folder, 'initdb')).find(existsSync)
  if (initdb === undefined) throw new Error(ADVICE)
  const found: Postgres = { bin: dirname(realpathSync(initdb)), libraries: [], shareIn: async () => found }
  return found
}

/** Where PostgreSQL's programs are. Rejects, saying what to install, if there are none. */
export async function findPostgres(): Promise<Postgres> {
  const version = isDebian ? VERSIONS[codename] : undefined
  if (version === undefined) return fromPath()
  return unpackedForHost([`postgresql-${version}`, 'libpq5']).then(inTree, (error) => {
    throw new Error(`Fetching Debian's PostgreSQL failed. Check apt's sources. ${error.message}`)
  })
}
