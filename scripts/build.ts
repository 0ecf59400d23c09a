import { execFileSync } from 'node:child_process'
import { chmodSync, cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { type BuildOptions, build } from 'esbuild'
import { buildLazyParts } from './build/lazy-parts.js'
import { noticesFor } from './build/notices.js'

/** What an application that only caches need not load. Other files may import only functions and classes from these. */
const LAZY = {
  parts: {
    advise: /^src\/advise\/index\.ts$/,
    recorder: /^src\/simulate\/record-trace\.ts$/,
    patterns: /^src\/patterns\/[\w-]+\/redis\.ts$/,
  },
  dependencies: ['devalue'],
}

const manifest = JSON.parse(readFileSync('package.json', 'utf8'))
const common = {
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20.19',
  metafile: true,
  external: Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies }),
} satisfies BuildOptions

const targets = Object.values<{ import?: { default: string }; 'edge-light'?: string }>(manifest.exports)
const entryPoints = [
  ...new Set(targets.flatMap((target) => [target.import?.default, target['edge-light']])),
].flatMap((file) => file?.replace('./dist/esm', 'src').replace(/\.js$/, '.ts') ?? [])

rmSync('dist', { recursive: true, force: true })
const mapped = { ...common, sourcemap: true }
const lazy = await buildLazyParts(LAZY, entryPoints, mapped)
const library = await build({
  ...mapped,
  entryPoints,
  outbase: 'src',
  outdir: 'dist/esm',
  plugins: [lazy.plugin],
})

// Converting chunk by chunk keeps one copy of each class across the CommonJS entry points too.
await build({
  entryPoints: Object.keys(library.metafile.outputs).filter((path) => path.endsWith('.js')),
  format: 'cjs',
  platform: 'node',
  supported: { 'dynamic-import': false },
  sourcemap: true,
  outbase: 'dist/esm',
  outdir: 'dist/cjs',
})
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n')

const cli = await build({
  ...common,
  entryPoints: ['src/cli/main.ts'],
  outdir: 'dist/cli',
  // Bundled CommonJS packages call `require` for Node's own modules.
  banner: {
    js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
  },
})
chmodSync('dist/cli/main.js', 0o755)

// This checks no types, since an install from git has none of the adapters' frameworks.
execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json'], {
  stdio: 'inherit',
})
cpSync('dist/esm/types', 'dist/cjs/types', { recursive: true })

const outputs = [...lazy.metafiles, library.metafile, cli.metafile].flatMap(({ outputs }) =>
  Object.values(outputs),
)
writeFileSync('dist/THIRD-PARTY-NOTICES.md', noticesFor(outputs.flatMap(({ inputs }) => Object.keys(inputs))))
