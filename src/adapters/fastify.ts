import type { FastifyReply, FastifyRequest } from 'fastify'
import type { RateLimiter, RateLimitResult } from '../index.js'
import { createGate, type GateOptions, REFUSAL } from './rate-limit/gate.js'

/** The options of `rateLimit` for Fastify. */
export interface RateLimitOptions extends GateOptions<FastifyRequest> {
  /** Sends your own body for a refusal. The status and the headers are already set. */
  onRefused?: ((request: FastifyRequest, reply: FastifyReply, result: RateLimitResult) => unknown) | undefined
}

const BODY = { statusCode: 429, error: 'Too Many Requests', message: REFUSAL }

function append(reply: FastifyReply, name: string, value: string): void {
  const earlier = reply.getHeader(name)
  reply.header(name, earlier === undefined ? value : `${earlier}, ${value}`)
}

/**
 * A Fastify `onRequest` or `preHandler` hook that answers 429 past the limit, and sets `RateLimit`,
 * `RateLimit-Policy` and `Retry-After`. It counts by `request.ip`, so behind a proxy set `trustProxy`.
 */
export function rateLimit(
  limiter: RateLimiter,
  options: RateLimitOptions = {},
): (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => void {
  const decide = createGate<FastifyRequest>(limiter, options, ['onRefused'], (request) => request.ip)
  const { onRefused = (_request, reply) => reply.send(BODY) } = options

  async function admits(request: FastifyRequest, reply: FastifyReply): Promise<boolean> {
    const ruling = await decide(request)
    if (ruling === undefined) return true
    append(reply, 'RateLimit-Policy', ruling.policy)
    append(reply, 'RateLimit', ruling.quota)
    if (ruling.result.allowed) return true
    await onRefused(request, reply.code(429).header('Retry-After', ruling.retryAfter), ruling.result)
    return false
  }

  // After an async hook, Fastify runs the route unless the refusal has been sent in full by then.
  return (request, reply, done) => void admits(request, reply).then((passes) => passes && done(), done)
}
