import { redisStore } from 'stalebound/redis'
import { expect } from 'vitest'
import { Visit } from '../../src/operate/visit.js'
import { fleetOf } from '../cache/fleet.js'
import { eventually } from '../cache/source.js'

export { eventually }

/** A fleet on one server, and what its operator does. `storeOptions` go to every store. */
export function operatedFleet(context, server, storeOptions = {}) {
  const fleet = fleetOf(context)
  const namespace = fleet.channel.slice('sb:'.length)
  const open = (url = server.url) => redisStore(url, { timeout: '20s', ...storeOptions })

  /** Runs one command, on a connection of its own. */
  async function run(command, ...args): Promise<any> {
    const store = open()
    return Visit.start(store.link, namespace)
      .then((visit) => command(visit, ...args))
      .finally(() => store.close())
  }

  /** An instance with near copies. */
  const join = (options = {}, { url, ...cacheOptions }: any = {}) =>
    fleet.join(open(url), options, { near: true, ...cacheOptions })

  const registered = (name = 'row') =>
    eventually(async () => expect([...(await run((visit) => visit.readRegistry())).keys()]).toContain(name))

  return { ...fleet, namespace, run, join, joinAs: fleet.join, registered }
}
