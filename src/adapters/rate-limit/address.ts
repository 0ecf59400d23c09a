import { isIPv4, isIPv6 } from 'node:net'
import ipaddr from 'ipaddr.js'

/** Clients whose address cannot be read share one count, so that hiding it gains nothing. */
const UNKNOWN = 'unknown'
const MAPPED_IPV4 = '::ffff:'
/** Some proxies forward the client's port too, which changes with each connection. */
const WITH_PORT = /^(?:\[(.+)\](?::\d+)?|([\d.]+):\d+)$/

/** What a client is counted under: its IPv4 address, or the IPv6 subnet that it can move around in. */
export function groupAddress(reported: string | undefined, ipv6Subnet: number): string {
  if (reported === undefined) return UNKNOWN
  const plain = reported.startsWith(MAPPED_IPV4) ? reported.slice(MAPPED_IPV4.length) : reported
  if (isIPv4(plain)) return plain

  const address = reported.replace(WITH_PORT, '$1$2')
  if (isIPv4(address)) return address
  if (!isIPv6(address)) return UNKNOWN
  const parsed = ipaddr.process(address.replace(/%.*/, ''))
  if (parsed.kind() === 'ipv4') return parsed.toString()
  return `${ipaddr.IPv6.networkAddressFromCIDR(`${parsed}/${ipv6Subnet}`)}/${ipv6Subnet}`
}
