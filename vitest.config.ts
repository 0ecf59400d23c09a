import { existsSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

const source = (path: string) => fileURLToPath(new URL(`./src/${path}`, import.meta.url))

// A plain object, since Vitest is installed under test/ and cannot be imported from here.
export default {
  plugins: [
    {
      // Tests import the package by its public names, and get the source.
      name: 'stalebound-source',
      enforce: 'pre',
      resolveId(id: string) {
        if (id !== 'stalebound' && !id.startsWith('stalebound/')) return undefined
        const name = id.split('/')[1] ?? 'index'
        return [`${name}.ts`, `${name}/index.ts`, `adapters/${name}.ts`].map(source).find(existsSync)
      },
    },
  ],
  test: {
    include: ['test/**/*.test.ts'],
    testTimeout: 90_000,
    hookTimeout: 90_000,
    // Most of the suite waits for servers and clocks, not for the processor.
    maxWorkers: 3,
    maxConcurrency: 30,
  },
}
