// Shows that the chaos run can fail: breaks one mechanism at a time in a scratch copy, and expects it to notice.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { cp, mkdtemp, readdir, readFile, rm, symlink, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'
import { program } from 'commander'
import { positive, whole } from './arguments.js'
import { applyBreak, BREAKS, type Break } from './breaks.js'
import { tableRow } from './table.js'

const ROOT = fileURLToPath(new URL('..', import.meta.url))
const COPIED = [
  'src',
  'chaos',
  'scripts',
  'test/support',
  'test/database/driver.ts',
  'package.json',
  'tsconfig.json',
]

const { seconds, seed, only } = program
  .name('npx tsx chaos/mutations.ts')
  .description('Breaks each mechanism in a scratch copy, and expects the chaos run to report violations.')
  .option('--seconds <n>', 'the longest that each run may take to notice', positive, 60)
  .option('--seed <n>', 'the seed of each run', whole, 1)
  .option('--only <texts...>', 'try only the breaks whose names hold one of these', [''])
  .parse()
  .opts<{ seconds: number; seed: number; only: string[] }>()

const sources = new Map<string, string>()
for (const name of await readdir(join(ROOT, 'src'), { recursive: true })) {
  if (name.endsWith('.ts') && !name.startsWith('node_modules'))
    sources.set(`src/${name}`, await readFile(join(ROOT, 'src', name), 'utf8'))
}
// So that an outdated break shows at once.
for (const broken of BREAKS) applyBreak(broken, sources)

async function isCaught(broken: Break, folder: string): Promise<boolean> {
  for (const path of COPIED) await cp(join(ROOT, path), join(folder, path), { recursive: true })
  for (const path of ['node_modules', 'test/node_modules', 'test/database/node_modules'])
    await symlink(join(ROOT, path), join(folder, path))
  await writeFile(join(folder, broken.file), applyBreak(broken, sources))

  const { topology = 'single', rule, fault = '' } = broken
  const args = `--import tsx chaos/main.ts --topology ${topology} --seconds ${seconds} --seed ${seed} --until ${rule}`
  const run = spawn(process.execPath, [...args.split(' '), '--fault', fault], {
    cwd: folder,
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  const [output, [status]] = await Promise.all([text(run.stdout), once(run, 'close')])
  const lines = output.trim().split('\n')
  const first = lines.find((line) => line.startsWith(`VIOLATION ${broken.rule}:`))
  const wasCaught = status === 1 && first !== undefined
  console.log(`${broken.name}: ${wasCaught ? 'caught' : 'NOT CAUGHT'}`)
  for (const line of [first ?? lines.find((each) => each.startsWith('Excused:')), lines.at(-1)])
    if (line) console.log(`  ${line}`)
  return wasCaught
}

const chosen = BREAKS.filter(({ name }) => only.some((text) => name.includes(text)))
let caught = 0
for (const broken of chosen) {
  const folder = await mkdtemp(join(tmpdir(), 'stalebound-mutation-'))
  try {
    if (await isCaught(broken, folder)) caught++
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}
console.log(`\n${tableRow(`Planted breaks: ${caught} of ${chosen.length} caught`, '', '', '')}`)
process.exitCode = caught > 0 && caught === chosen.length ? 0 : 1
