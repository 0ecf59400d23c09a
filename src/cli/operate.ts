import { type Command, Option } from 'commander'
import { addConnectionOptions, URL_ARGUMENT } from './connection.js'
import type * as Actions from './operate-actions.js'

const RESOURCE_ARGUMENT = "a resource or memoized function's name, or wrap for the entries of cache.wrap"
const KEY_ARGUMENT = 'text, a number, JSON, or a key as an event spells it'

const notes = (statuses: string) => `
For a Cluster, any node's URL will do. REDISCLI_AUTH holds the password if the URL has none.
Exit status: ${statuses}, 2 wrong use, an unknown name or no connection.`

const INSPECT_EXAMPLES = `
Examples:
  stalebound inspect redis://localhost:6379 shop
  stalebound inspect redis://localhost:6379 shop product 42 --value
  stalebound inspect redis://localhost:6379 shop wrap '["user",7]' --json

It shows what Redis holds, and cannot see the near copies in each process.${notes('0 whether the key is cached or not')}`

const PURGE_EXAMPLES = `
Examples:
  stalebound purge redis://localhost:6379 shop product 42
  stalebound purge redis://localhost:6379 shop orders '["acme",{"status":"open"}]'
  stalebound purge redis://localhost:6379 shop product --all
  stalebound purge redis://localhost:6379 shop --tag prices

Unlike DEL, it also drops near copies, running loads and the values built from the entry.${notes('0 purged')}`

const BYPASS_EXAMPLES = `
Examples:
  stalebound bypass redis://localhost:6379 shop product --for 10m
  stalebound bypass redis://localhost:6379 shop product --end

The source then takes every read of the resource, and of those built from it. See top for how many.${notes('0 done')}`

const TOP_EXAMPLES = `
Examples:
  stalebound top redis://localhost:6379 shop
  stalebound top redis://localhost:6379 shop --json
  stalebound top redis://localhost:6379 shop --html fleet.html

Active instances report every 10 s. In a terminal it runs until Ctrl-C, and otherwise prints once.${notes('0 fine, 1 verify has found a mismatch')}`

export function addOperateCommands(program: Command): void {
  const start = (name: string, description: string) =>
    program
      .command(name)
      .description(description)
      .argument('<url>', URL_ARGUMENT)
      .argument('<namespace>', "the cache's namespace")

  function finish(command: Command, examples: string, action: keyof typeof Actions): void {
    command
      .option('--json', 'print JSON')
      .option('--key-prefix <text>', "the store's keyPrefix, or its client's")
      .option('--sharded', 'the store has sharded: true')
    addConnectionOptions(command)
      .addHelpText('after', examples)
      .action(async () => (await import('./operate-actions.js'))[action](command.args, command.opts()))
  }

  const inspect = start('inspect', 'Show one entry of a running cache, or list its resources.')
    .argument('[resource]', RESOURCE_ARGUMENT)
    .argument('[key]', KEY_ARGUMENT)
    .option('--value', 'show the value too')
  finish(inspect, INSPECT_EXAMPLES, 'runInspect')

  const purge = start('purge', 'Invalidate a key, a resource or a tag in every process.')
    .argument('[resource]', RESOURCE_ARGUMENT)
    .argument('[key]', KEY_ARGUMENT)
    .option('--all', "all of the resource's entries")
    .addOption(
      new Option('--tag <tag>', 'the entries with this tag, of every resource; may be repeated')
        .argParser((tag, earlier: string[] = []) => [...earlier, tag])
        .conflicts('all'),
    )
  finish(purge, PURGE_EXAMPLES, 'runPurge')

  const bypass = start('bypass', 'Have every process read a resource from its source for a while.')
    .argument('<resource>', RESOURCE_ARGUMENT)
    .option('--for <duration>', 'how long, up to 24h')
    .addOption(new Option('--end', 'end it now').conflicts('for'))
  finish(bypass, BYPASS_EXAMPLES, 'runBypass')

  const top = start('top', "Show the whole fleet's reads, hits, loads and ages, by resource.")
  finish(top.option('--html <file>', 'also write a page with charts'), TOP_EXAMPLES, 'runTop')
}
