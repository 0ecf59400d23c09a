// Plain JavaScript, since it runs before anything is installed.
import { execSync } from 'node:child_process'
import { statSync } from 'node:fs'

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0

if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json') - 2000) {
  console.error('Installing dependencies...')
  execSync('npm ci --include=dev --loglevel=error', { stdio: ['ignore', 2, 2] })
}
