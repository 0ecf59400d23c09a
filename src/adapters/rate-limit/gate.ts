import { OptionError } from '../../errors.js'
import type { PatternKey, RateLimiter, RateLimitResult } from '../../index.js'
import { checkCount, checkFunction, checkOptionNames } from '../../options.js'
import { groupAddress } from './address.js'

/** What the rate-limit middleware takes in every framework. */
export interface GateOptions<Request> {
  /** Whom to count the request against. Default: `address`, the client's IPv4 address or IPv6 subnet. */
  key?: ((request: Request, address: string) => PatternKey | Promise<PatternKey>) | undefined
  /** How much the request consumes, from 0 to the limit. Default: 1. */
  cost?: ((request: Request) => number | Promise<number>) | undefined
  /** Lets a request through uncounted, and without headers. */
  skip?: ((request: Request) => boolean | Promise<boolean>) | undefined
  /** How many leading bits of an IPv6 address name one client, from 1 to 128. Default: 56. */
  ipv6Subnet?: number | undefined
}

/** The headers are lists, so the middleware adds to those of a limiter before it. */
interface Ruling {
  readonly result: RateLimitResult
  /** The value of `RateLimit-Policy`. */
  readonly policy: string
  /** The value of `RateLimit`. */
  readonly quota: string
  /** The value of `Retry-After`, for a refusal. */
  readonly retryAfter: string
}

export const REFUSAL = 'Too many requests.'

const seconds = (ms: number) => Math.ceil(ms / 1000)

/** A string in a structured header holds only printable ASCII. */
function quote(name: string): string {
  return `"${name.replace(/[^ -~]|["\\%]/gu, (text) => Buffer.from(text).toString('hex').replace(/../g, '%$&'))}"`
}

/** Decides on requests for one limiter. `callbacks` names the framework's own options, all functions. */
export function createGate<Request>(
  limiter: RateLimiter,
  options: GateOptions<Request>,
  callbacks: string[],
  addressOf: (request: Request) => string | undefined,
): (request: Request) => Promise<Ruling | undefined> {
  if (typeof limiter?.consume !== 'function') {
    throw new OptionError('rateLimit: the first argument must be a limiter from createRateLimiter.')
  }
  checkOptionNames('rateLimit', options, ['key', 'cost', 'skip', 'ipv6Subnet', ...callbacks])
  for (const [name, value] of Object.entries(options)) {
    if (name !== 'ipv6Subnet' && value !== undefined) checkFunction(`rateLimit: ${name}`, value)
  }
  const { key, cost, skip, ipv6Subnet = 56 } = options
  checkCount('rateLimit: ipv6Subnet', ipv6Subnet, 128)
  const name = quote(limiter.name)
  const policy = `${name};q=${limiter.limit};w=${seconds(limiter.perMs)}`

  return async (request) => {
    if (skip && (await skip(request))) return undefined
    const address = groupAddress(addressOf(request), ipv6Subnet)
    const result = await limiter.consume(
      key ? await key(request, address) : address,
      cost ? await cost(request) : 1,
    )
    // On a refusal the two headers must not name different moments.
    const wait = String(seconds(result.allowed ? result.resetMs : result.retryAfterMs))
    return { result, policy, quota: `${name};r=${result.remaining};t=${wait}`, retryAfter: wait }
  }
}
