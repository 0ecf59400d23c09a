import { createHash } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'

/** `BUILD_ID` alone will not do: with a `deploymentId` it is the same in every build. */
const TELLING_FILES = [
  'BUILD_ID',
  'required-server-files.json',
  'build-manifest.json',
  'prerender-manifest.json',
]

/** A short name that all instances of one build share, and no other build does. */
export function buildNameIn(serverDistDir: string): string {
  const hash = createHash('sha256').update(process.env.NEXT_DEPLOYMENT_ID ?? '')
  const paths = TELLING_FILES.map((file) => join(serverDistDir, '..', file))
  for (const path of paths.filter(existsSync)) hash.update(readFileSync(path))
  return hash.digest('base64url').slice(0, 12)
}
