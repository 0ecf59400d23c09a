import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { manifest } from './consumer.js'

const MAX_ROOT_PACKAGES = 100

const packagesIn = (lock) =>
  Object.entries<any>(JSON.parse(readFileSync(lock, 'utf8')).packages).filter(([path]) => path)
const allows = (list, value) => list === undefined || list.includes(value)

test.each([
  ['linux', 'x64'],
  ['linux', 'arm64'],
  ['darwin', 'arm64'],
  ['win32', 'x64'],
])('npm start and an install from git fetch few packages on %s %s', (platform, arch) => {
  const fetched = packagesIn('package-lock.json').filter(
    ([, { os, cpu }]) => allows(os, platform) && allows(cpu, arch),
  )
  expect(fetched.map(([path]) => path)).toContain('node_modules/esbuild')
  expect(fetched.length).toBeLessThanOrEqual(MAX_ROOT_PACKAGES)
  expect(manifest.workspaces).toBeUndefined()
})

test('no lock file names a registry, so each works with any', () => {
  const locks = execFileSync('git', ['ls-files', '*package-lock.json'], { encoding: 'utf8' })
    .trim()
    .split('\n')
  expect(locks).toContain('test/package-lock.json')
  const named = locks.filter((lock) => packagesIn(lock).some(([, { resolved }]) => /^https?:/.test(resolved)))
  expect(named, 'Run npm install --omit-lockfile-registry-resolved beside each').toEqual([])
})
