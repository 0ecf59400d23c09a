// Run this file to rewrite policy.schema.json. It is no part of the package.
import { writeFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { toJsonSchema } from '@valibot/to-json-schema'
import { DEFINITIONS, policySchema } from './schema.js'

/** @internal */
export function policyJsonSchema(): object {
  return { title: 'stalebound policy', ...toJsonSchema(policySchema, { definitions: DEFINITIONS }) }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(new URL('../../policy.schema.json', import.meta.url), JSON.stringify(policyJsonSchema()))
}
