// The results that later runs are held to, for each major version of Node.
import { readFile, writeFile } from 'node:fs/promises'
import { rounded } from './units.js'

/** By the name of the row. */
export type Results = Record<string, number>

export interface Recorded {
  machine: string
  suites: Record<string, Results>
}

const FILE = new URL('recorded.json', import.meta.url)
const NODE = `node ${Number.parseInt(process.versions.node, 10)}`

const readAll = async (): Promise<Record<string, Recorded>> => JSON.parse(await readFile(FILE, 'utf8'))

export const readRecorded = async (): Promise<Recorded | undefined> => (await readAll())[NODE]

export interface Addition {
  machine: string
  suite: string
  /** All of the suite's rows, measured or not. */
  works: string[]
  results: Results
}

/** Rows that were not measured keep their results, unless those are from another machine. */
export function merged(old: Recorded | undefined, { machine, suite, works, results }: Addition): Recorded {
  const suites = old?.machine === machine ? old.suites : {}
  const entries = works.flatMap((work) => {
    const result = results[work] ?? suites[suite]?.[work]
    return result === undefined ? [] : [[work, rounded(result)]]
  })
  return { machine, suites: { ...suites, [suite]: Object.fromEntries(entries) } }
}

export async function record(addition: Addition): Promise<void> {
  const all = await readAll()
  await writeFile(FILE, `${JSON.stringify({ ...all, [NODE]: merged(all[NODE], addition) }, null, 2)}\n`)
}
