import { execFileSync } from 'node:child_process'
import { chmodSync, cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { type BuildOptions, build, type Metafile } from 'esbuild'

const manifest = JSON.parse(readFileSync('package.json', 'utf8'))
const common = {
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20.19',
  metafile: true,
  external: Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies }).filter(
    (name) => name !== 'devalue',
  ),
} satisfies BuildOptions

const entryPoints = Object.values<{ import?: { default: string } }>(manifest.exports).flatMap((target) =>
  target.import ? [target.import.default.replace('./dist/esm', 'src').replace(/\.js$/, '.ts')] : [],
)

/** The licence texts of the packages whose code is bundled into ours. */
function notices(builds: Metafile[]): string {
  const inputs = builds.flatMap(({ outputs }) => Object.values(outputs).flatMap((o) => Object.keys(o.inputs)))
  const folders = new Set(inputs.flatMap((path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []))
  return [...folders]
    .sort()
    .map((folder) => {
      const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'))
      const file = readdirSync(folder).find((candidate) => /^licen[cs]e/i.test(candidate))
      return `## ${name} ${version} (${license})\n\n${file ? readFileSync(`${folder}/${file}`, 'utf8') : ''}`
    })
    .join('\n')
}

rmSync('dist', { recursive: true, force: true })
const library = await build({ ...common, entryPoints, outbase: 'src', outdir: 'dist/esm' })

// Converting chunk by chunk keeps one copy of each class across the CommonJS entry points too.
await build({
  entryPoints: Object.keys(library.metafile.outputs),
  format: 'cjs',
  platform: 'node',
  supported: { 'dynamic-import': false },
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

execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json'], {
  stdio: 'inherit',
})
cpSync('dist/esm/types', 'dist/cjs/types', { recursive: true })
writeFileSync('dist/THIRD-PARTY-NOTICES.md', notices([library.metafile, cli.metafile]))
