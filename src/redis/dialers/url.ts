import { isIP } from 'node:net'
import type { ConnectionOptions } from 'node:tls'
import { OptionError } from '../../errors.js'
import type { Address, Dialer, Target } from '../dial.js'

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

/** The settings that hosts and other libraries put in a URL, and the values that each may have. */
const SETTINGS = new Map([
  ['family', /^[046]$/],
  ['db', /^\d{1,9}$/],
  // Replies mean the same in both protocols.
  ['protocol', /^[23]$/],
  ['ssl_cert_reqs', /^(cert_)?(none|optional|required)$/i],
])

export function parseUrl(text: string, tls: ConnectionOptions | undefined): Target {
  if (!/^\s*(redis|valkey)s?:\/\//i.test(text)) {
    refuse(
      "the URL must start with redis://, rediss://, valkey:// or valkeys://, like 'redis://localhost:6379'.",
    )
  }
  if (!URL.canParse(text)) refuse(`the URL is malformed. ${ENCODE}`)
  const url = new URL(text)
  const host = url.hostname.replace(/^\[|\]$/g, '')
  if (host === '') refuse("the URL has no host. Write it like 'redis://localhost:6379'.")
  if (url.hash !== '' || !/^(\/\d{0,9})?$/.test(url.pathname)) {
    refuse(`only a database number, like /2, may follow the URL's host and port. ${ENCODE}`)
  }
  const settings = url.searchParams
  if ([...settings].some(([name, value]) => !SETTINGS.get(name)?.test(value))) {
    refuse(
      'the only ?settings of a URL are family (0, 4 or 6), db, protocol (2 or 3) and ssl_cert_reqs (none, ' +
        `optional or required). To set more, pass your own client. ${ENCODE}`,
    )
  }
  const isSecure = url.protocol === 'rediss:' || url.protocol === 'valkeys:'
  if (tls !== undefined && !isSecure) refuse('the tls option needs a rediss:// URL.')
  const isUnchecked = /none$/i.test(settings.get('ssl_cert_reqs') ?? '')
  return {
    host,
    port: Number(url.port || 6379),
    username: decode(url.username),
    password: decode(url.password),
    db: Number(url.pathname.slice(1) || settings.get('db')),
    net: { family: Number(settings.get('family')) },
    tls: isSecure ? { ...(isUnchecked && { rejectUnauthorized: false }), ...tls } : undefined,
  }
}

export function urlDialer(seed: Target): Dialer {
  const node = ({ host, port }: Address): Target => {
    // A Cluster may list its nodes by IP, while their certificates bear its name.
    const servername = [host, seed.host].find((name) => isIP(name) === 0)
    return { ...seed, host, port, tls: seed.tls && { servername, ...seed.tls } }
  }
  return { seeds: () => [node(seed)], node }
}
