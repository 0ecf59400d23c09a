#!/usr/bin/env node
import { Command, CommanderError } from 'commander'
import manifest from '../../package.json' with { type: 'json' }
import { StaleboundError } from '../errors.js'
import { addAdviseCommand } from './advise.js'
import { addAuditCommand } from './audit.js'
import { addOperateCommands } from './operate.js'
import { addPostgresCommand } from './postgres.js'
import { addSimulateCommand } from './simulate.js'

const WRONG_USE = 2

const program = new Command('stalebound')
  .description(
    'Choose TTLs, see what they will cost, check that Redis agrees, and look after a running cache.',
  )
  .version(manifest.version)
  .showHelpAfterError('Add --help to see the options and examples.')
  .addHelpText('after', '\nExit status: 0 fine, 1 findings, 2 wrong use or bad input.')
  .exitOverride()

addAdviseCommand(program)
addSimulateCommand(program)
addAuditCommand(program)
addOperateCommands(program)
addPostgresCommand(program)

// A reader such as `head` may stop listening.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error
})

try {
  await program.parseAsync()
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : WRONG_USE
  } else {
    const isExpected = error instanceof StaleboundError || (error instanceof Error && 'syscall' in error)
    console.error(isExpected ? `stalebound: ${error.message}` : error)
    process.exitCode = WRONG_USE
  }
}
