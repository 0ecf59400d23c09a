import { readdirSync } from 'node:fs'
import { cpus } from 'node:os'
import { fileURLToPath } from 'node:url'
import { Argument, Command } from 'commander'
import { copyBuilt } from '../test/package/consumer.js'
import { ROUNDS, type Suite } from './suite.js'

const available = readdirSync(new URL('suites', import.meta.url)).map((file) => file.replace('.ts', ''))
const { args } = new Command('npm run bench --')
  .description(
    'Measures stalebound beside its peers. BENCH_ROUNDS sets the rounds, and BENCH_ONLY picks comparisons by name.',
  )
  .addArgument(new Argument('[suites...]', 'all by default').choices(available))
  .parse()

// Workers import the built package from beside its peers, as an application does.
await copyBuilt(fileURLToPath(new URL('node_modules/stalebound', import.meta.url)))

console.log(`Node ${process.version}, ${cpus().length} × ${cpus()[0]?.model}, ${ROUNDS} rounds`)
for (const name of args.length > 0 ? args : available) {
  const suite: Suite = (await import(`./suites/${name}.ts`)).default
  console.log(`\n## ${name}\n\n| Work | Measured | Result | Target |\n|---|---|---|---|`)
  for await (const { work, measured, result, target, met } of suite()) {
    console.log(`| ${work} | ${measured} | ${result} | ${target}${met === false ? ' (missed)' : ''} |`)
    if (met === false) process.exitCode = 1
  }
}
