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

function onPath(program: string): string | undefined {
  const folders = (process.env.PATH ?? '').split(delimiter)
  return folders.map((folder) => join(folder, program)).find(existsSync)
}

function fromPath(): Postgres {
  const initdb = onPath('initdb')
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

/** The connection pooler, and the folders of its libraries. Rejects, saying what to install, if there is none. */
export async function findPgBouncer(): Promise<{ program: string; libraries: string[] }> {
  if (isDebian) {
    const root = await unpackedForHost(['pgbouncer'])
    return { program: join(root, 'usr/sbin/pgbouncer'), libraries: libraryFolders(root) }
  }
  const program = onPath('pgbouncer')
  if (program === undefined) throw new Error('Install PgBouncer, and add its folder to PATH.')
  return { program, libraries: [] }
}
