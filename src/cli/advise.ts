import { createInterface } from 'node:readline'
import { type Command, InvalidArgumentError, Option } from 'commander'
import { type AdviceInput, advise } from '../advise/index.js'
import { advisePolicy } from '../advise/policy.js'
import { OptionError } from '../errors.js'
import { adviceMarkdown, adviceText, policyMarkdown, policyText } from '../report/advice.js'
import { jsonText } from '../report/terminal.js'
import { parseLifetime } from '../time/duration.js'

type Flags = AdviceInput & { json?: boolean; markdown?: boolean }

const IS_CRITICAL = 'Would a stale read cause a correctness, financial or safety failure?'
const HOW_OLD = 'How old may an answer be?'

const EXAMPLES = `
Examples:
  stalebound advise --max-staleness 120s --consistency bounded --lag 15s
  stalebound advise --max-staleness 5m --consistency bounded --changes-every 10m --reads-per-second 5
  stalebound advise --max-staleness 2s --consistency strong --eviction-policy allkeys-lru
  stalebound advise policy.yaml --markdown > ttl-decisions.md

On a terminal it asks for a missing tolerance or consistency. Elsewhere it exits with status 2.`

function toNumber(text: string): number {
  if (Number(text) > 0) return Number(text)
  throw new InvalidArgumentError('It must be a number above 0, such as 5.')
}

function toConsistency(answer: string): AdviceInput['consistency'] {
  if (/^(y|yes|strong)$/i.test(answer)) return 'strong'
  if (/^(n|no|bounded)$/i.test(answer)) return 'bounded'
  throw new OptionError('Answer yes or no.')
}

function toTolerance(answer: string): string {
  parseLifetime('The tolerance', answer)
  return answer
}

/** Asks until `read` accepts an answer. Gives undefined if the input ends first. */
async function ask<T>(question: string, read: (answer: string) => T): Promise<T | undefined> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr, prompt: `${question} ` })
  try {
    terminal.prompt()
    for await (const line of terminal) {
      try {
        return read(line.trim())
      } catch (error) {
        console.error((error as Error).message)
        terminal.prompt()
      }
    }
    console.error()
    return undefined
  } finally {
    terminal.close()
  }
}

async function complete(input: AdviceInput): Promise<AdviceInput> {
  if (input.immutable) return input
  let { consistency, maxStaleness } = input
  if (process.stdin.isTTY && process.stderr.isTTY) {
    consistency ??= await ask(`${IS_CRITICAL} (yes/no)`, toConsistency)
    const question = consistency === 'strong' ? 'If a write were missed, how old may an answer get?' : HOW_OLD
    if (consistency)
      maxStaleness ??= await ask(`${question} (a number and a unit: s, m, h or d)`, toTolerance)
  }
  const missing = [
    consistency === undefined &&
      `${IS_CRITICAL} Add --consistency strong if so, or else --consistency bounded.`,
    maxStaleness === undefined && `${HOW_OLD} Only you can say: add --max-staleness with a duration.`,
  ].filter(Boolean)
  if (missing.length > 0) throw new OptionError(missing.join(' '))
  return { ...input, consistency, maxStaleness }
}

const flagFor = (option: string) => `--${option.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`)}`

async function forFile(path: string, { json, markdown, evictionPolicy, ...rest }: Flags): Promise<string> {
  const [extra] = Object.keys(rest)
  if (extra)
    throw new OptionError(`${flagFor(extra)} cannot be used with a policy file. Set ${extra} in the file.`)
  const { loadPolicy } = await import('../config/index.js')
  const policy = loadPolicy(path)
  const resources = advisePolicy({ ...policy, evictionPolicy: evictionPolicy ?? policy.evictionPolicy })
  if (Object.keys(resources).length === 0) throw new OptionError(`${path} has no resources to advise on.`)
  if (json) return jsonText({ resources })
  return markdown ? policyMarkdown(resources) : policyText(resources)
}

async function forFlags({ json, markdown, ...given }: Flags): Promise<string> {
  const input = await complete(given)
  try {
    const advice = advise(input)
    if (json) return jsonText(advice)
    return markdown ? adviceMarkdown(advice, input.name) : adviceText(advice)
  } catch (error) {
    if (!(error instanceof OptionError)) throw error
    // The library names its options, but the user typed flags.
    throw new OptionError(
      error.message.replace(/\b[a-z]+[A-Z]\w+/g, (name) => (name in input ? flagFor(name) : name)),
    )
  }
}

export function addAdviseCommand(program: Command): void {
  program
    .command('advise')
    .description('Derive a TTL from how stale an answer may be, and write down why.')
    .argument('[policy-file]', 'advise on every resource of this YAML or JSON file')
    .option('--max-staleness <duration>', 'how old an answer may be, such as 120s')
    .addOption(
      new Option(
        '--consistency <class>',
        'strong if a stale read is a correctness, financial or safety failure',
      ).choices(['bounded', 'strong']),
    )
    .option('--lag <duration>', 'how far the source trails the truth, as a replica does')
    .option('--changes-every <duration>', 'the mean time between changes of one key')
    .option(
      '--refreshed-every <duration>',
      'the source is rebuilt this often; the tolerance counts from a rebuild',
    )
    .option('--immutable', 'the value of a key never changes')
    .option('--reads-per-second <number>', 'reads of one key, over all processes', toNumber)
    .option('--invalidated-on-write', 'each change already drops the cached entry')
    .option('--nodes <count>', 'how many nodes keep a copy of their own', toNumber)
    .option('--eviction-policy <policy>', "the server's maxmemory-policy, such as allkeys-lru")
    .option('--name <name>', "the resource's name, for the record and the code")
    .option('--reason <text>', 'why the tolerance is acceptable, for the record')
    .addOption(new Option('--markdown', 'print a decision record to commit').conflicts('json'))
    .option('--json', 'print JSON')
    .addHelpText('after', EXAMPLES)
    .action(async (path: string | undefined, flags: Flags) => {
      console.log(path === undefined ? await forFlags(flags) : await forFile(path, flags))
    })
}
