// Faults of one application process, its loaders and its links. Each resolves once it is over.
import { setTimeout as sleep } from 'node:timers/promises'
import type { Relay } from '../../test/support/relay.js'
import type { Application } from '../application.js'
import type { Dice } from '../dice.js'
import type { SourceHealth } from '../workload/source.js'

type Fault = (application: Application, dice: Dice) => Promise<unknown>

/** Breaks the links to all the servers, or to a part of them. */
function onLinks(
  begin: (relay: Relay, dice: Dice) => unknown,
  end?: (relay: Relay, of: Application) => void,
): Fault {
  return async (application, dice) => {
    const isPartial = dice.chance(0.3)
    const spared = dice.between(0, 2)
    const relays = application.relays.filter((_, i, all) => !isPartial || all.length < 3 || i % 2 !== spared)
    for (const relay of relays) begin(relay, dice)
    await sleep(dice.between(200, 1500))
    for (const relay of relays) end?.(relay, application)
  }
}

function onSource(health: SourceHealth): Fault {
  return async (application, dice) => {
    await application.order({ to: 'set-source', health })
    await sleep(dice.between(300, 1500))
    await application.order({ to: 'set-source', health: 'well' })
  }
}

export const applicationFaults: Record<string, Fault> = {
  'silent link': onLinks(
    (relay) => relay.silence(),
    (relay) => relay.resume(),
  ),
  'dead link': onLinks((relay) => relay.blackHole()),
  'cut link': onLinks((relay) => relay.cut()),
  'slow link': onLinks(
    (relay, dice) => relay.delay(dice.between(20, 400)),
    (relay) => relay.delay(0),
  ),
  'lost reply': onLinks((relay) => relay.loseNextReply('eval')),
  'slow loader': onSource('slow'),
  'failing loader': onSource('failing'),
  'hanging loader': onSource('hanging'),
  'blocking loader': onSource('blocking'),
  async 'slow link with large values'(application, dice) {
    for (const relay of application.relays) relay.throttle(dice.between(20, 100))
    await onSource('bulky')(application, dice)
    for (const relay of application.relays) relay.throttle(Infinity)
  },
  async 'stepped clock'(application, dice) {
    // A step is an instant, so it takes a few to catch a call at each stage.
    for (let step = 0; step < 5; step++) {
      const ms = dice.pick([-1, 1]) * dice.pick([40, 700, 5000, 3_600_000])
      await application.order({ to: 'step-clock', ms })
      await sleep(dice.between(0, 200))
    }
  },
  'blocked event loop': (application, dice) => application.order({ to: 'block', ms: dice.between(100, 900) }),
  'suspended client': (application, dice) => application.order({ to: 'suspend', ms: dice.between(100, 900) }),
  async 'stopped client'(application, dice) {
    application.signal('SIGSTOP')
    await sleep(dice.between(200, 2500))
    application.signal('SIGCONT')
  },
  async 'killed client'(application) {
    await application.kill()
    await application.start()
  },
  // Each new process is of the next release.
  async 'rolling deploy'(application) {
    await application.order({ to: 'drain' })
    await application.order({ to: 'close' })
    await application.kill()
    await application.start()
  },
}

/** They take much of a processor, so only one application has them. */
export const heavyFaults: Record<string, Fault> = {
  '50 more instances': (application, dice) =>
    application.order({ to: 'crowd', ms: dice.between(1500, 3000) }),
  'flood of values and tags': (application) => application.order({ to: 'flood' }),
}

/** They stall or cut one process's feed, and its loads. */
export const databaseLinkFaults: Record<string, Fault> = {
  async 'silent database link'({ databaseRelay }, dice) {
    databaseRelay?.silence()
    await sleep(dice.between(200, 2500))
    databaseRelay?.resume()
  },
  async 'slow database link'({ databaseRelay }, dice) {
    databaseRelay?.delay(dice.between(20, 700))
    await sleep(dice.between(500, 2000))
    databaseRelay?.delay(0)
  },
  'dead database link': async ({ databaseRelay }) => databaseRelay?.blackHole(),
  'cut database link': async ({ databaseRelay }) => databaseRelay?.cut(),
}
