import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { DROPS, fleetOf, pastTheLag, range } from '../cache/fleet.js'
import { hasRelease, importRelease } from '../support/release.js'
import { startServer } from '../support/servers.js'

describe.runIf(hasRelease).each(['single', 'cluster'] as const)('a cache beside 0.1.0 (%s)', (kind) => {
  let server, release
  beforeAll(async () => {
    ;[server, release] = await Promise.all([startServer(kind), importRelease()])
  })
  afterAll(() => server?.stop())

  describe.concurrent.each(['0.1.0', 'today'])('when the writer is of %s', (which) => {
    function setUp(context, options = {}) {
      const { join, source } = fleetOf(context)
      const [own, other] = which === 'today' ? [undefined, release] : [release, undefined]
      const instance = (library, near) => join(server, options, { library, near })
      return { source, writer: instance(own, true), far: instance(other, false), near: instance(other, true) }
    }

    test.for(Object.keys(DROPS))('%s drops stored values and near copies', async (how, context) => {
      const { source, writer, far, near } = setUp(context)
      for (const _ of range(2)) {
        for (const { fill } of [writer, far, near]) await fill()
        await DROPS[how](writer, () => source.change('a'))
        expect(await far.rows.get('a')).toBe(source.version('a'))
        await pastTheLag()
        for (const { rows } of [near, writer]) expect(await rows.get('a')).toBe(source.version('a'))
      }
    })

    test.for(Object.keys(DROPS))('%s voids a running load', async (how, context) => {
      const { source, writer, far } = setUp(context)
      await writer.fill('b')
      const load = source.hold()
      const reading = far.rows.get('a')
      await load.started
      await DROPS[how](writer, () => source.change('a'))
      load.release()
      await reading.then(far.idle)
      for (const { rows } of [far, writer]) expect(await rows.get('a')).toBe(2)
    })

    test.for(['write', 'writeThrough'])('what is read during a %s goes at its end', async (how, context) => {
      const { source, writer, far, near } = setUp(context)
      await writer.rows[how]('a', async () => {
        for (const { rows, idle } of [far, near, far]) await rows.get('a').then(idle)
        return source.change('a')
      })
      expect(await far.rows.get('a')).toBe(2)
      await pastTheLag()
      expect(await near.rows.get('a')).toBe(2)
    })

    test('no read is stale through 300 turns of reads and invalidations', async (context) => {
      const { source, writer, far } = setUp(context)
      const drops = Object.values(DROPS)
      for (const turn of range(300)) {
        if (turn % 3 === 0) await drops[turn % drops.length](writer, () => source.change('a'))
        const values = await Promise.all([far, writer].map(({ rows }) => rows.get('a')))
        expect(values).toEqual([source.version('a'), source.version('a')])
      }
    })
  })
})
