import { randomUUID } from 'node:crypto'
import { createFeed } from 'stalebound'

/** Tables of version numbers, with a log of their changes, for feeds that can be made to fail. */
export function fakeDatabase() {
  const versions = new Map<string, number>()
  const log: any[] = []
  let lastAskedAt = 0
  const spell = (text: string) => text.replace(/^0+(?=\d+$)/, '')
  const db = {
    name: randomUUID(),
    loads: 0,
    gaps: [] as any[],
    read(table: string, id: unknown) {
      db.loads++
      return db.versionOf(table, id)
    },
    versionOf: (table: string, id: unknown) => versions.get(`${table} ${spell(String(id))}`) ?? 1,
    changeUnseen(table: string, id: unknown) {
      versions.set(`${table} ${id}`, db.versionOf(table, id) + 1)
    },
    change(table: string, id: unknown) {
      db.changeUnseen(table, id)
      log.push({ table, column: 'id', value: String(id) })
    },
    /** Loaders see the change until the function that this gives rolls it back. */
    begin(table: string, id: unknown) {
      const [version, rolledBackSince] = [db.versionOf(table, id), lastAskedAt]
      versions.set(`${table} ${id}`, -1)
      return () => {
        versions.set(`${table} ${id}`, version)
        log.push({ rolledBackSince })
      }
    },
    sweep: (table: string) => log.push({ table }),
    /** One process's feed. `before` and `after` run around the moment at which a poll reads the log. */
    connect(options = {}) {
      const link: any = { polls: 0, targets: [], before: undefined, after: undefined }
      const changesSince = async (cursor, targets, askedAt) => {
        link.polls++
        link.targets = targets
        await link.before?.()
        const isAsked = ({ table }: any) => targets.some((target) => target.table === table)
        const news = cursor === undefined ? [] : log.slice(Number(cursor))
        const [rolledBackSince] = news.flatMap((each) => each.rolledBackSince ?? []).sort((a, b) => a - b)
        const changes = news.filter(isAsked)
        const report = {
          source: db.name,
          cursor: String(log.length),
          changes,
          gaps: db.gaps,
          rolledBackSince,
        }
        lastAskedAt = askedAt
        await link.after?.()
        return report
      }
      return Object.assign(link, { feed: createFeed({ changesSince, spell }, options) })
    },
  }
  return db
}
