import { readFileSync } from 'node:fs'
import { type Command, Option } from 'commander'
import { OptionError } from '../errors.js'
import { parseUrl } from '../redis/dialers/url.js'

export const URL_ARGUMENT = 'redis://[user[:password]@]host[:port][/database], or rediss:// for TLS'

export interface ConnectionFlags {
  timeout: string
  tlsCa?: string
  tlsCert?: string
  tlsKey?: string
  tlsInsecure?: boolean
}

export function endpointOf(url: string, { tlsCa, tlsCert, tlsKey, tlsInsecure }: ConnectionFlags) {
  const [ca, cert, key] = [tlsCa, tlsCert, tlsKey].map((path) => (path ? readFileSync(path) : undefined))
  if (!cert !== !key) throw new OptionError('--tls-cert and --tls-key go together.')
  try {
    const tls = { ca, cert, key, ...(tlsInsecure && { rejectUnauthorized: false }) }
    const endpoint = parseUrl(url, (ca ?? cert ?? tlsInsecure) ? tls : undefined)
    return { ...endpoint, password: endpoint.password || (process.env.REDISCLI_AUTH ?? '') }
  } catch (error) {
    if (!(error instanceof OptionError)) throw error
    throw new OptionError(error.message.replace(/^redisStore: | To set more, pass your own client\./g, ''))
  }
}

export function addConnectionOptions(command: Command): Command {
  return command
    .addOption(new Option('--timeout <duration>', 'how long a server may take to answer').default('4s', '4s'))
    .option('--tls-ca <file>', 'trust this certificate authority')
    .option('--tls-insecure', "accept a self-signed certificate, by not checking the server's")
    .option('--tls-cert <file>', 'a client certificate')
    .option('--tls-key <file>', "the client certificate's key")
}
