import type { Context, MiddlewareHandler } from 'hono'
import { OptionError } from '../errors.js'
import type { RateLimiter, RateLimitResult } from '../index.js'
import { createGate, type GateOptions, REFUSAL } from './rate-limit/gate.js'

/** The options of `rateLimit` for Hono. */
export interface RateLimitOptions extends GateOptions<Context> {
  /** Reads the client's address, as from a header that your proxy sets. Default: that of the Node.js socket. */
  address?: ((context: Context) => string | undefined) | undefined
  /** Makes your own response for a refusal. The context already has the status and `Retry-After`. */
  onRefused?: ((context: Context, result: RateLimitResult) => Response | Promise<Response>) | undefined
}

/**
 * Hono middleware that answers 429 past the limit, and sets `RateLimit`, `RateLimit-Policy` and
 * `Retry-After`. Hono has no proxy setting, so behind a proxy give `address`.
 */
export function rateLimit(limiter: RateLimiter, options: RateLimitOptions = {}): MiddlewareHandler {
  const decide = createGate<Context>(limiter, options, ['address', 'onRefused'], (context) => {
    if (options.address) return options.address(context)
    const incoming = (context.env?.server ?? context.env)?.incoming
    if (incoming || options.key) return incoming?.socket.remoteAddress
    throw new OptionError(
      'rateLimit: this request did not come through @hono/node-server. Give address or key.',
    )
  })
  const { onRefused = (context) => context.text(REFUSAL) } = options

  return async (context, next) => {
    const ruling = await decide(context)
    if (ruling === undefined) return next()
    if (ruling.result.allowed) {
      await next()
    } else {
      context.status(429)
      context.header('Retry-After', ruling.retryAfter)
      context.res = await onRefused(context, ruling.result)
    }
    // Headers set before the route would be lost if it returned a Response of its own.
    context.header('RateLimit-Policy', ruling.policy, { append: true })
    context.header('RateLimit', ruling.quota, { append: true })
  }
}
