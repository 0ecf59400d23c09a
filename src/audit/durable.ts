/**
 * The libraries that keep their only copy of jobs in Redis, each with its default prefix, and how the start of
 * a key shows it. Where an application puts a prefix of its own first, that ends in a colon.
 */
const LIBRARIES: [library: string, start: RegExp][] = [
  ['BullMQ', /^(?:[^:]*:){0,2}?\{?bull(?:mq)?\}?:/],
  ['Bee-Queue', /^(?:[^:]*:){0,2}?bq:/],
  ['Kue', /^\{?q\}?:(?=jobs?:|ids$|stats:|settings$)/],
  ['Sidekiq', /^(?:queues|schedule|retry|dead|processes|stat:processed|stat:failed)$|^(?:queue|sidekiq):/],
  ['Resque', /^resque:/],
  ['Laravel', /^(?:\w*[_-]database[_-])?queues:/],
  ['Celery', /^_kombu\.binding\.|^(?:celery|unacked|unacked_index)$/],
  ['RQ', /^rq:/],
  ['Asynq', /^asynq:/],
  ['Hangfire', /^\{?hangfire\}?:/],
]
const ANY = new RegExp(LIBRARIES.map(([, start]) => start.source).join('|'))

/** The library that a key belongs to, and the part of the key that says so. */
export function durableOwnerOf(key: string): { library: string; start: string } | undefined {
  const [start] = ANY.exec(key) ?? []
  const [library] = (start && LIBRARIES.find(([, pattern]) => pattern.test(key))) || []
  return start && library ? { library, start } : undefined
}
