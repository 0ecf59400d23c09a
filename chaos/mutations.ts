// Shows that the chaos run can fail: breaks one mechanism at a time in a scratch copy, and expects it to notice.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { cp, mkdtemp, readFile, rm, symlink, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'
import { program } from 'commander'
import { positive, whole } from './arguments.js'
import { applyBreak, BREAKS, type Break } from './breaks.js'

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
  .option('--only <text>', 'try only the breaks whose names hold this', '')
  .parse()
  .opts<{ seconds: number; seed: number; only: string }>()

async function isCaught(broken: Break, folder: string): Promise<boolean> {
  for (const path of COPIED) await cp(join(ROOT, path), join(folder, path), { recursive: true })
  for (const path of ['node_modules', 'test/node_modules', 'test/database/node_modules'])
    await symlink(join(ROOT, path), join(folder, path))
  const file = join(folder, broken.file)
  await writeFile(file, applyBreak(broken, await readFile(file, 'utf8')))

  const args = `--import tsx chaos/main.ts --topology ${broken.topology ?? 'single'} --seconds ${seconds} --seed ${seed} --until ${broken.rule}`
  const run = spawn(process.execPath, args.split(' '), { cwd: folder, stdio: ['ignore', 'pipe', 'inherit'] })
  const [output, [status]] = await Promise.all([text(run.stdout), once(run, 'close')])
  const lines = output.trim().split('\n')
  const first = lines.find((line) => line.startsWith(`VIOLATION ${broken.rule}:`))
  const wasCaught = status === 1 && first !== undefined
  console.log(`${broken.name}: ${wasCaught ? 'caught' : 'NOT CAUGHT'}`)
  for (const line of [first, ...lines.slice(-2)]) if (line) console.log(`  ${line}`)
  return wasCaught
}

for (const broken of BREAKS.filter(({ name }) => name.includes(only))) {
  const folder = await mkdtemp(join(tmpdir(), 'stalebound-mutation-'))
  try {
    if (!(await isCaught(broken, folder))) process.exitCode = 1
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}
