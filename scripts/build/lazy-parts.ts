// Moves modules out of the library's bundle, into parts that load when one of their functions is first called.
//
// A part is CommonJS, since only `require` loads synchronously in every Node version, test runner and bundler.
// It cannot import the library, which may be ESM, so the library hands it the modules that they share. That
// keeps one copy of each class and of all state.
import { writeFileSync } from 'node:fs'
import { relative } from 'node:path'
import { pathToFileURL } from 'node:url'
import { type BuildOptions, build, type Metafile, type Plugin } from 'esbuild'

const FOLDER = 'dist/lazy'
/** The folder as seen from the top of dist/esm and dist/cjs, where all that the main entry point reaches is put. */
const FROM_LIBRARY = '../lazy'

type Graph = Metafile['inputs']

interface Part {
  metafile: Metafile
  /** The code that the library gets in place of each file or package. */
  standIns: [replaced: string, code: string][]
}

function reachable(graph: Graph, roots: string[], barred: string[]): Set<string> {
  const found = new Set(roots)
  for (const file of found) {
    for (const { path } of graph[file]?.imports ?? []) if (!barred.includes(path)) found.add(path)
  }
  return found
}

/** The file that an import leads to. A package's name stays as it is. */
function follow(graph: Graph, importer: string, path: string): string {
  const imports = graph[relative('.', importer).replaceAll('\\', '/')]?.imports
  return imports?.find(({ original }) => original === path)?.path ?? path
}

/** Forwards each function and class of `real` to what `loaded` evaluates to. Importing anything else fails the build. */
function forwardsTo(real: object, loaded: string): string {
  const forward = ([name, value]: [string, unknown]) =>
    /^class\b/.test(String(value))
      ? `export class ${name} {
          constructor(...args) { return new (${loaded}.${name})(...args) }
          static [Symbol.hasInstance](value) { return value instanceof ${loaded}.${name} }
        }`
      : `export function ${name}(...args) { return ${loaded}.${name}(...args) }`
  return Object.entries(real)
    .filter(([, value]) => typeof value === 'function')
    .map(forward)
    .join('\n')
}

/** `files`, with all that only they import, as a function of the `require` that gives them the rest. */
async function ownPart(
  name: string,
  files: string[],
  leaveShared: Plugin,
  options: BuildOptions,
): Promise<Part> {
  const outfile = `${FOLDER}/${name}.cjs`
  const { metafile } = await build({
    ...options,
    stdin: {
      contents: files.map((file) => `export * as '${file}' from './${file}'`).join('\n'),
      resolveDir: '.',
    },
    format: 'cjs',
    splitting: false,
    metafile: true,
    outfile,
    banner: { js: "'use strict';\nmodule.exports = (require) => {\nconst module = {};" },
    footer: { js: 'return module.exports;\n};' },
    plugins: [leaveShared],
  })
  writeFileSync(`${FOLDER}/load-${name}.cjs`, `module.exports = () => require('./${name}.cjs')\n`)

  const shared = [...new Set(metafile.outputs[outfile]?.imports.map(({ path }) => path))]
  const loader = `import load from '${FROM_LIBRARY}/load-${name}.cjs'
    ${shared.map((path, i) => `import * as shared${i} from '${path}'`).join('\n')}
    const shared = (path) => ({ ${shared.map((path, i) => `'${path}': shared${i}`)} })[path]
    let loaded
    export const part = () => (loaded ??= load()(shared))`
  const standIns: Part['standIns'] = [[`part:${name}`, loader]]
  for (const file of files) {
    const forwards = forwardsTo(await import(pathToFileURL(file).href), `part()['${file}']`)
    standIns.push([file, `import { part } from 'part:${name}'\n${forwards}`])
  }
  return { metafile, standIns }
}

/** A dependency that is published only as ESM, and a copy of it for where that cannot be required. */
async function dependencyPart(name: string, options: BuildOptions): Promise<Part> {
  const { metafile } = await build({
    ...options,
    entryPoints: [name],
    external: [],
    format: 'cjs',
    splitting: false,
    sourcemap: false,
    metafile: true,
    outfile: `${FOLDER}/${name}-copy.cjs`,
  })
  writeFileSync(
    `${FOLDER}/load-${name}.cjs`,
    `module.exports = () => {
  try {
    return require('${name}')
  } catch {
    // Jest cannot require ESM. Node and bundlers can, so they use the installed package and get its fixes.
    return require('./${name}-copy.cjs')
  }
}
`,
  )
  const forwards = forwardsTo(await import(name), '(loaded ??= load())')
  return {
    metafile,
    standIns: [[name, `import load from '${FROM_LIBRARY}/load-${name}.cjs'\nlet loaded\n${forwards}`]],
  }
}

export interface Lazy {
  /** Each part's name, and the source files that start it. */
  parts: Record<string, RegExp>
  dependencies: string[]
}

/** Writes the parts. The plugin then puts their stand-ins into the library. */
export async function buildLazyParts(
  { parts, dependencies }: Lazy,
  entryPoints: string[],
  options: BuildOptions,
) {
  const { inputs: graph } = (
    await build({ ...options, entryPoints, outdir: FOLDER, metafile: true, write: false })
  ).metafile
  const matching = (pattern: RegExp) => Object.keys(graph).filter((file) => pattern.test(file))

  const built = await Promise.all(dependencies.map((name) => dependencyPart(name, options)))
  for (const [name, pattern] of Object.entries(parts)) {
    const files = matching(pattern)
    if (files.length === 0) throw new Error(`No file of the library matches ${pattern}, the part "${name}".`)
    const elsewhere = reachable(graph, entryPoints, files)
    const leaveShared: Plugin = {
      name: 'leave-shared',
      setup: ({ onResolve }) =>
        onResolve({ filter: /^\./ }, ({ importer, path }) => {
          const file = follow(graph, importer, path)
          return file.startsWith('src/') && elsewhere.has(file)
            ? { path: `./${file}`, external: true }
            : undefined
        }),
    }
    built.push(await ownPart(name, files, leaveShared, options))
  }

  const standIns = new Map(built.flatMap((part) => part.standIns))
  const plugin: Plugin = {
    name: 'stand-ins',
    setup({ onResolve, onLoad }) {
      onResolve({ filter: /./ }, ({ importer, path }) => {
        if (path.startsWith(`${FROM_LIBRARY}/load-`)) return { path, external: true }
        const wanted = follow(graph, importer, path)
        return standIns.has(wanted) ? { path: wanted, namespace: 'lazy' } : undefined
      })
      onLoad({ filter: /./, namespace: 'lazy' }, ({ path }) => ({
        contents: standIns.get(path),
        resolveDir: '.',
      }))
    },
  }
  return { plugin, metafiles: built.map(({ metafile }) => metafile) }
}
