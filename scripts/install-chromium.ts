// Finds the browser that the tests of HTML reports run: one on PATH, or else Debian's, unpacked.
import { existsSync } from 'node:fs'
import { writeFile } from 'node:fs/promises'
import { delimiter, join } from 'node:path'
import { isDebian, libraryFolders, unpackedForHost } from './debian.js'

const ADVICE = 'Install Chromium or Chrome, and put chromium or google-chrome on PATH.'

interface Browser {
  executablePath: string
  env?: NodeJS.ProcessEnv
}

async function fromDebian(): Promise<Browser> {
  const root = await unpackedForHost(['chromium-headless-shell', 'chromium-common', 'fonts-dejavu-core'])
  const fonts = join(root, 'fonts.conf')
  // Chromium crashes without a font, and a bare system has none.
  const folders = '<dir prefix="relative">usr/share/fonts</dir><cachedir prefix="xdg">fontconfig</cachedir>'
  if (!existsSync(fonts)) await writeFile(fonts, `<fontconfig>${folders}</fontconfig>`)
  const libraries = libraryFolders(root).flatMap((folder) => [folder, join(folder, 'pulseaudio')])
  return {
    executablePath: join(root, 'usr/lib/chromium/chromium-headless-shell'),
    env: { ...process.env, LD_LIBRARY_PATH: libraries.join(':'), FONTCONFIG_FILE: fonts },
  }
}

/** How to launch Chromium. Rejects, saying what to install, if there is none. */
export async function findChromium(): Promise<Browser> {
  const executablePath = ['chromium', 'chromium-browser', 'google-chrome']
    .flatMap((name) => (process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, name)))
    .find(existsSync)
  if (executablePath) return { executablePath }
  if (!isDebian) throw new Error(ADVICE)
  return fromDebian().catch((error) => {
    throw new Error(`${ADVICE} Fetching Debian's failed: ${error.message}`)
  })
}
