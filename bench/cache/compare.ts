import type { TestServer } from '../../test/support/servers.js'
import { asClientOf, type Row, race } from '../suite.js'
import type { Job } from './throughput.js'

export const IN_PROCESS = ['layered-loader', 'lru-cache']
export const ON_REDIS = ['layered-loader', 'cache-manager', 'async-cache-dedupe', 'bentocache']

export interface Match extends Omit<Job, 'contender' | 'url' | 'isCluster'> {
  title: string
  target?: number
  maxCost?: number
  peers: string[]
  references?: string[]
  /** Contenders with settings of their own. Each is stalebound, unless it names another. */
  variants?: Record<string, Partial<Job>>
}

/** Races stalebound against the peers, on an emptied server if one is given. */
export function compare(
  { title, target, maxCost, peers, references = [], variants, ...job }: Match,
  server?: TestServer,
): Row {
  return race({
    work: title,
    contenders: ['stalebound', ...peers],
    references,
    target,
    maxCost,
    measure(name) {
      const where = { url: server?.url, isCluster: server?.kind === 'cluster' }
      const who = variants?.[name] ? { contender: 'stalebound', ...variants[name] } : { contender: name }
      return asClientOf(server, new URL('throughput.ts', import.meta.url), { ...job, ...where, ...who })
    },
  })
}
