// Changes rows inside transactions, and stops in the middle of each, to be killed there.
import pg from 'pg'
import { createCache } from 'stalebound'
import { connect } from '../support/clients.js'
import { declareStock, styles } from './stock.js'

const { url, windowMs, jobs } = JSON.parse(process.argv[2]!)
const pool = new pg.Pool({ connectionString: url, max: jobs.length })
const stores = new Map()
process.on('disconnect', () => process.exit(1))

/** Tells the test when every writer has come this far, and waits for its answer. */
const arrivals = { written: 0, stopped: 0 }
function meet(place) {
  if (++arrivals[place] === jobs.length) process.send!(place)
  return new Promise((resolve) => process.once('message', resolve))
}

const writers = []
for (const { server, namespace, target, style, id, isWrapped, commits } of jobs) {
  if (!stores.has(server.port))
    stores.set(server.port, (await connect(server, 'url', { timeout: '20s' })).store)
  const cache = createCache({
    store: stores.get(server.port),
    namespace,
    commitWindow: { milliseconds: windowMs },
  })
  const db = styles[style](pool)
  const { change, resource } = declareStock(cache, db, target)
  await resource.peek(id)
  const run = async (stop) => {
    await db.transaction(async (tx) => {
      await change(tx, id, 2)
      await meet('written')
      if (!commits) await stop()
    })
    await stop()
  }
  writers.push((stop) => (isWrapped ? cache.transaction(() => run(stop)) : run(stop)))
}

process.setMaxListeners(jobs.length + 10)
await Promise.all(writers.map((write) => write(() => meet('stopped'))))
