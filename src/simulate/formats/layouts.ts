import { csv, NUMBERED_CELLS } from './csv.js'
import { json, pattern, type Row, type Syntax, textOf, w3c, words } from './syntax.js'

/** The parts of an event. `date` goes before a time of day, and `query` and `host` around a path. */
export type Part = 'time' | 'op' | 'key' | 'date' | 'query' | 'host' | 'status'

/** For each part, the names that its field may have, best first. Letter case and punctuation do not count. */
export type Names = Partial<Record<Part, string>>

export interface Layout {
  readonly title: string
  readonly syntax: Syntax
  readonly names: Names
  /** Its rows are HTTP requests, and the lines of other programs may stand between them. */
  readonly isLog?: true
  /** Picks the rows that stand for one request each, where others repeat its fields. */
  readonly only?: (row: Row) => boolean
  /** What a request shares with a later row that has its status. */
  readonly requestId?: (row: Row) => string
  /** Only some of its requests name their host, so none may count. */
  readonly ignoresHost?: true
}

const TIME =
  'msec timestamp timestamp_ms ts time_iso8601 time_local datetime start_time event_time created_at ' +
  'EdgeStartTimestamp time time_ms request_time date epoch when at t'

export const EVENT_NAMES = {
  time: TIME,
  date: 'date day',
  op: 'op operation action command cmd event event_type type kind method verb',
  key: 'key cache_key key_name url uri path object_id item_id object item resource id',
} satisfies Names

export const REQUEST_NAMES = {
  time: TIME,
  date: 'date day',
  op:
    'method request_method req.method http_method http.request.method httpRequest.requestMethod cs-method ' +
    'ClientRequestMethod meta.req.method verb request',
  key:
    'request_uri original_url req.originalUrl url request_url req.url http.url http.target url.original ' +
    'httpRequest.requestUrl ClientRequestURI meta.req.url request uri path request_path url.path cs-uri cs-uri-stem',
  query: 'query_string args query request_query url.query cs-uri-query',
  host:
    'http_host request_host req.host req.hostname req.headers.host x-host-header cs-host ClientRequestHost ' +
    'url.domain vhost authority host server_name',
  status:
    'status status_code res.statusCode response_status response_code http_status http.status_code ' +
    'http.response.status_code httpRequest.status sc-status EdgeResponseStatus meta.res.statusCode',
} satisfies Names

const OWN_NAMES = { time: 'time', date: 'date', op: 'op', key: 'key' }

const has = (row: Row, name: string) => row.get(name) !== undefined
const log = (title: string, syntax: Syntax, more?: Partial<Layout>): Layout => ({
  title,
  syntax,
  names: REQUEST_NAMES,
  isLog: true,
  ...more,
})

const ISO_TIME = /(?<time>\d{4}-\d\d-\d\dT\S{8,30})/
const HOST = /(?<host>[\w.-]{1,200}\.[a-zA-Z][\w-]{0,62}(?::\d+)?|[a-z][\w-]{0,62}:\d+|localhost)/
const QUOTED_REQUEST = /"(?<request>[^"\\]*(?:\\.[^"\\]*){0,65536})"/

/** The most particular come first. A pattern is not anchored, since syslog or Docker may have added to the line. */
export const LAYOUTS: readonly Layout[] = [
  log('Fastify', json, {
    only: (row) => has(row, 'reqId') && has(row, 'req') && !has(row, 'res'),
    requestId: (row) => ['hostname', 'pid', 'reqId'].map((name) => textOf(row.get(name))).join(' '),
  }),
  log('pino-http', json, { only: (row) => has(row, 'req') && has(row, 'res') }),
  log('Caddy', json, { only: (row) => textOf(row.get('logger')).startsWith('http.log.access') }),
  log('Traefik', json, {
    names: {
      time: 'StartUTC StartLocal time',
      op: 'RequestMethod',
      key: 'RequestPath',
      host: 'RequestHost',
      status: 'DownstreamStatus',
    },
    only: (row) => has(row, 'DownstreamStatus'),
  }),
  log('W3C log', w3c),
  log(
    "Heroku's router",
    pattern(
      ISO_TIME,
      / (?:host )?heroku(?:\[router\]:| router -) .{0,200}?\bmethod=(?<method>\S{1,40})/,
      / path="?(?<path>[^" ]*)"? host=(?<host>\S*)(?:.{0,1000}? status=(?<status>\d+))?/,
    ),
  ),
  log(
    'AWS load balancer',
    pattern(
      ISO_TIME,
      /(?: \S{1,200}){3}(?: -?[\d.]{1,20}){3} (?<status>\d+|-) (?:\d+|-) \d+ \d+ /,
      QUOTED_REQUEST,
    ),
  ),
  log(
    'HAProxy',
    pattern(
      /\[(?<time>\d\d\/\w{3}\/[\d:.]{13,20})\] \S{1,200} \S{1,200} [-+\d/]{9,60} (?<status>-?\d+) /,
      /[^"]{0,4096}"(?<request>[^"]*)/,
    ),
    { ignoresHost: true },
  ),
  log(
    'access log',
    pattern(
      // A virtual host stands before the client's address in Apache's logs, and after it in lighttpd's.
      new RegExp(String.raw`(?:(?<!\S)${HOST.source} (?:\S{1,100} \S{1,100} )?\S{1,100} )?`),
      /\[(?<time>\d[^\]]{9,40})\] +/,
      QUOTED_REQUEST,
      / +(?<status>\d{3}\b|-)/,
    ),
  ),
  { title: 'CSV', syntax: csv, names: OWN_NAMES },
  { title: 'JSON Lines', syntax: json, names: OWN_NAMES },
  log('JSON access log', json),
  log('CSV access log', csv),
  { title: 'CSV', syntax: csv, names: EVENT_NAMES },
  { title: 'JSON Lines', syntax: json, names: EVENT_NAMES },
  log('numbered words', words, { names: {} }),
  { title: 'numbered words', syntax: words, names: {} },
  ...NUMBERED_CELLS.map((syntax) => ({ title: 'numbered columns', syntax, names: {} })),
]
