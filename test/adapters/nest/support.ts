import { Test } from '@nestjs/testing'
import { StaleboundModule } from 'stalebound/nest'
import { onTestFinished } from 'vitest'

export const HOUR = { maxStaleness: '1h' } as const

/** Starts an application that closes with the test. Its warnings are in `app.warnings`. */
export async function startApp(metadata, options = {}) {
  const imports = [StaleboundModule.forRoot(options), ...(metadata.imports ?? [])]
  const warnings: string[] = []
  const logger = { log() {}, error() {}, warn: (message) => warnings.push(message) }
  const app = await Test.createTestingModule({ ...metadata, imports })
    .setLogger(logger)
    .compile()
  await app.init()
  onTestFinished(() => app.close())
  return Object.assign(app, { warnings })
}

export const named = (name, type) => Object.defineProperty(type, 'name', { value: name })
