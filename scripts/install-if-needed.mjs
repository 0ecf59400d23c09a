// Installs the root package, and those in the folders given, unless they are up to date.
// Plain JavaScript, since it runs before anything is installed.
import { execSync } from 'node:child_process'
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'

const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'))

function isUpToDate(folder) {
  const record = 'node_modules/.package-lock.json'
  const installed = existsSync(join(folder, record)) ? readJson(folder, record).packages : {}
  return Object.entries(readJson(folder, 'package-lock.json').packages).every(
    ([path, { optional, version }]) => path === '' || optional || installed[path]?.version === version,
  )
}

function install(folder) {
  console.error(`Installing the dependencies of ${join(folder, 'package.json')}...`)
  execSync('npm ci --include=dev --ignore-scripts --prefer-offline --no-audit --no-fund --loglevel=error', {
    cwd: folder,
    stdio: ['ignore', 2, 2],
  })
}

/**
 * An application supplies the frameworks that the adapters import. Here the tests do, so both see one copy.
 * The links are not in the root's node_modules, where `npm install` would prune what they point to.
 */
function linkPeers() {
  const peers = Object.keys(readJson('package.json').peerDependencies)
  for (const name of peers.flatMap((peer) => [peer, `@types/${peer}`])) {
    const [target, link] = [resolve('test/node_modules', name), join('src/node_modules', name)]
    if (existsSync(link) || !existsSync(target)) continue
    mkdirSync(dirname(link), { recursive: true })
    // A link is left dangling when the checkout moves.
    rmSync(link, { force: true })
    symlinkSync(target, link, 'junction')
  }
}

for (const folder of ['.', ...process.argv.slice(2)]) if (!isUpToDate(folder)) install(folder)
linkPeers()
