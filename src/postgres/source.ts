import type { Feed } from '../follow/feed.js'
import type { Database } from './clients.js'
import { parseCursor } from './cursor.js'
import { reportOf } from './report.js'
import { canHold, spell } from './spelling.js'
import { Statements } from './statements.js'

/** A full change table takes two prunings to mend, and one more if the server has just started. */
const MAX_PRUNINGS = 3

/** The changes of a database, as its change table has them. */
export function postgresSource(database: Database): Feed {
  const statements = new Statements(database)
  return {
    spell,
    canHold,
    async changesSince(cursor, targets, askedAt) {
      const since = cursor === undefined ? undefined : parseCursor(cursor)
      let answer = await statements.poll(targets, since)
      for (let prunings = 0; answer.reply && prunings < MAX_PRUNINGS; prunings++) {
        const { log } = answer.reply
        if (log === null || log.needsPruning) await statements.prune()
        if (log?.isFull === false) break
        // The next poll could make nothing of this one's cursor.
        answer = await statements.poll(targets, since)
      }
      return reportOf(answer, targets, cursor === undefined ? undefined : (since ?? 'unreadable'), askedAt)
    },
  }
}
