import { OptionError } from '../../errors.js'
import type { RedisLink } from '../../redis/link.js'
import type { Backend, BackendHost } from '../backend.js'
import { HistoryReader } from './history.js'
import { RedisLedger } from './ledger.js'
import { Namespace } from './namespace.js'
import type { Observer } from './partition.js'
import { markStep, NO_SUBJECT } from './protocol.js'
import { RedisShelf } from './shelf.js'

export function redisBackend(link: RedisLink, host: BackendHost, observer?: Observer): Backend {
  if (host.namespace === undefined) {
    throw new OptionError(
      "createCache: namespace is required on Redis, so that two applications never share entries by accident. Add one, such as namespace: 'shop'.",
    )
  }
  const namespace = new Namespace(link, host, host.namespace, observer)
  const history = new HistoryReader(namespace)
  return {
    storesValues: true,
    openShelf(facts) {
      if (facts.isStrong) link.warnUnlessNoEviction('strong resources')
      observer?.declared(facts.name, facts.isKeylessWorker === true)
      return new RedisShelf(namespace, facts)
    },
    invalidateTag: (tag, stage) =>
      namespace.everywhere(NO_SUBJECT, markStep(tag, stage, host.commitWindowMs)),
    openLedger: (name) => new RedisLedger(namespace, name),
    readHistory: (tags, lifeMs) => history.read(tags, lifeMs),
    close: () => namespace.close(),
  }
}
