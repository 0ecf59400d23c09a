import { writeFileSync } from 'node:fs'
import { OptionError, StoreError } from '../errors.js'
import { ignore } from '../ignore.js'
import { bypass } from '../operate/bypass.js'
import { readFleet } from '../operate/fleet.js'
import { inspectEntry, listResources } from '../operate/inspect.js'
import { type Purged, purgeKey, purgeResource, purgeTags } from '../operate/purge.js'
import { Visit } from '../operate/visit.js'
import { urlDialer } from '../redis/dialers/url.js'
import { RedisLink } from '../redis/link.js'
import { fleetText } from '../report/fleet.js'
import { bypassText, entryText, listingText, purgeText } from '../report/operate.js'
import { jsonText, printable } from '../report/terminal.js'
import { serverPace, sleep } from '../time/clock.js'
import { parseLifetime } from '../time/duration.js'
import { type ConnectionFlags, endpointOf } from './connection.js'
import { checkPagePath } from './flags.js'

interface Flags extends ConnectionFlags {
  json?: boolean
  keyPrefix?: string
  sharded?: boolean
  value?: boolean
  all?: boolean
  tag?: string[]
  for?: string
  end?: boolean
  html?: string
}

const LONGEST_BYPASS_MS = 24 * 3600_000
const REDRAW_EVERY_MS = 2000
const CLEAR_SCREEN = '\u001b[H\u001b[J'

async function visiting<Result>(
  [url = '', namespace = '']: string[],
  flags: Flags,
  work: (visit: Visit) => Promise<Result>,
): Promise<Result> {
  const { keyPrefix = '', sharded = false } = flags
  const timeoutMs = parseLifetime('--timeout', flags.timeout)
  const link = new RedisLink(urlDialer(endpointOf(url, flags)), timeoutMs, keyPrefix, sharded)
  // Each failure is the command's own error, so it needs no warning too.
  link.events.listen('store-error', ignore)
  try {
    return await work(await Visit.start(link, namespace))
  } catch (error) {
    // It may quote names from Redis.
    if (error instanceof OptionError) error.message = printable(error.message)
    throw error
  } finally {
    await link.close()
  }
}

function print<Data>(data: Data, { json }: Flags, textOf: (data: Data) => string): void {
  console.log(json ? jsonText(data) : textOf(data))
}

export function runInspect(args: string[], flags: Flags): Promise<void> {
  const [, , resource, key] = args
  if (flags.value && key === undefined) throw new OptionError('--value needs a resource and a key.')
  return visiting(args, flags, async (visit) => {
    if (resource === undefined || key === undefined)
      print(await listResources(visit, resource), flags, listingText)
    else print(await inspectEntry(visit, resource, key, flags.value === true), flags, entryText)
  })
}

function choosePurge([, , resource, key]: string[], { all, tag }: Flags): (visit: Visit) => Promise<Purged> {
  if (tag && resource === undefined) return (visit) => purgeTags(visit, tag)
  if (tag)
    throw new OptionError('A tag reaches every resource of the namespace, so --tag takes no resource or key.')
  if (resource !== undefined && all && key === undefined) return (visit) => purgeResource(visit, resource)
  if (resource !== undefined && !all && key !== undefined) return (visit) => purgeKey(visit, resource, key)
  throw new OptionError('Say what to purge: RESOURCE KEY, RESOURCE --all, or --tag TAG.')
}

export function runPurge(args: string[], flags: Flags): Promise<void> {
  const purge = choosePurge(args, flags)
  return visiting(args, flags, async (visit) => print(await purge(visit), flags, purgeText))
}

export function runBypass(args: string[], flags: Flags): Promise<void> {
  if (flags.for === undefined && !flags.end)
    throw new OptionError('Say how long, as in --for 10m, or give --end.')
  const ms = flags.end ? 0 : parseLifetime('--for', flags.for)
  if (ms > LONGEST_BYPASS_MS) {
    throw new OptionError(
      '--for may be 24h at most. To stop caching for good, give the resource enabled: false.',
    )
  }
  return visiting(args, flags, async (visit) =>
    print(await bypass(visit, args[2] as string, ms), flags, bypassText),
  )
}

/** Redis may well fail during an incident, so that does not end it. */
async function redrawForEver(visit: Visit): Promise<never> {
  for (;;) {
    const text = await readFleet(visit).then(
      (fleet) => fleetText(fleet, process.stdout.rows),
      (error) => (error instanceof StoreError ? `${error.message} Trying again.` : Promise.reject(error)),
    )
    console.log(CLEAR_SCREEN + text)
    await sleep(serverPace, REDRAW_EVERY_MS)
  }
}

export async function runTop(args: string[], flags: Flags): Promise<void> {
  const { html, json } = flags
  if (html !== undefined) await checkPagePath(html, 'an input')
  const fleet = await visiting(args, flags, async (visit) => {
    await visit.checkNamespace()
    return process.stdout.isTTY && !json && html === undefined ? redrawForEver(visit) : readFleet(visit)
  })
  print(fleet, flags, fleetText)
  if (html !== undefined) writeFileSync(html, (await import('../report/fleet-page.js')).fleetPage(fleet))
  if (Object.values(fleet.resources).some(({ mismatches }) => mismatches > 0)) process.exitCode = 1
}
