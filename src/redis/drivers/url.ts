import { isIP } from 'node:net'
import type { ConnectionOptions } from 'node:tls'
import { OptionError } from '../../errors.js'

export interface Address {
  readonly host: string
  readonly port: number
}

/** All that is needed to connect. */
export interface Endpoint extends Address {
  readonly username: string
  readonly password: string
  readonly db: number
  readonly tls: ConnectionOptions | undefined
}

// No message quotes the URL, since any part of a mistyped one may be the password.
function refuse(why: string): never {
  throw new OptionError(`redisStore: ${why}`)
}

const ENCODE = 'Pass a user name or password through encodeURIComponent if it holds any of / ? # % @.'

function decode(text: string): string {
  try {
    return decodeURIComponent(text)
  } catch {
    return refuse(`the URL has a stray %. ${ENCODE}`)
  }
}

export function parseUrl(text: string, tls: ConnectionOptions | undefined): Endpoint {
  if (!/^\s*rediss?:\/\//i.test(text)) {
    refuse("the URL must start with redis:// or rediss://, like 'redis://localhost:6379'.")
  }
  if (!URL.canParse(text)) refuse(`the URL is malformed. ${ENCODE}`)
  const url = new URL(text)
  const host = url.hostname.replace(/^\[|\]$/g, '')
  if (host === '') refuse("the URL has no host. Write it like 'redis://localhost:6379'.")
  if (url.hash !== '' || !/^(\/\d{0,9})?$/.test(url.pathname)) {
    refuse(`only a database number, like /2, may follow the URL's host and port. ${ENCODE}`)
  }
  if (url.search !== '') refuse(`the URL takes no ?settings. To set more, pass your own client. ${ENCODE}`)
  const isSecure = url.protocol === 'rediss:'
  if (tls !== undefined && !isSecure) refuse('the tls option needs a rediss:// URL.')
  return {
    host,
    port: Number(url.port || 6379),
    username: decode(url.username),
    password: decode(url.password),
    db: Number(url.pathname.slice(1)),
    tls: isSecure ? { ...tls } : undefined,
  }
}

/** TLS settings for one node. A Cluster may list its nodes by IP, while their certificates bear its name. */
export function tlsFor({ tls, host: urlHost }: Endpoint, { host }: Address): ConnectionOptions | undefined {
  return tls && { servername: [host, urlHost].find((name) => isIP(name) === 0), ...tls }
}
