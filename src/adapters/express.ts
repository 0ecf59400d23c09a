import type { Request, RequestHandler, Response } from 'express'
import type { RateLimiter, RateLimitResult } from '../index.js'
import { createGate, type GateOptions, REFUSAL } from './rate-limit/gate.js'

/** The options of `rateLimit` for Express. */
export interface RateLimitOptions extends GateOptions<Request> {
  /** Sends your own body for a refusal. The status and the headers are already set. */
  onRefused?: ((request: Request, response: Response, result: RateLimitResult) => unknown) | undefined
}

/**
 * Express middleware that answers 429 past the limit, and sets `RateLimit`, `RateLimit-Policy` and
 * `Retry-After`. It counts by `request.ip`, so behind a proxy set Express's `trust proxy`.
 */
export function rateLimit(limiter: RateLimiter, options: RateLimitOptions = {}): RequestHandler {
  const decide = createGate<Request>(limiter, options, ['onRefused'], (request) => request.ip)
  const { onRefused = (_request, response) => response.type('text').send(REFUSAL) } = options

  async function admits(request: Request, response: Response): Promise<boolean> {
    const ruling = await decide(request)
    if (ruling === undefined) return true
    response.appendHeader('RateLimit-Policy', ruling.policy).appendHeader('RateLimit', ruling.quota)
    if (ruling.result.allowed) return true
    await onRefused(request, response.status(429).setHeader('Retry-After', ruling.retryAfter), ruling.result)
    return false
  }

  // Express 4 does not catch a rejection.
  return (request, response, next) => void admits(request, response).then((passes) => passes && next(), next)
}
