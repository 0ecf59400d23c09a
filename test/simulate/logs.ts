// The same five requests, as each server logs them.

const START_MS = Date.UTC(2025, 2, 4, 10)
const HOST = 'shop.example'

const REQUESTS = [
  ['GET', '/a?x=1', 200],
  ['PUT', '/a?x=1', 204],
  ['DELETE', '/b', 403],
  ['POST', '/login', 200],
  ['HEAD', '/b', 200],
].map(([method, url, status], i) => {
  const ms = START_MS + i * 1000
  const iso = new Date(ms).toISOString()
  const [path, query = ''] = url.split('?')
  const clock = iso.slice(11, 19)
  const line = `${method} ${url} HTTP/1.1`
  return { id: i, method, url, path, query, status, line, ms, iso, clock, local: `04/Mar/2025:${clock}` }
})

export const expectedRows = (host) => [
  `${START_MS} read ${host}/a?x=1`,
  `${START_MS + 1000} write ${host}/a?x=1`,
  `${START_MS + 4000} read ${host}/b`,
]

/** `linesOf` gives one request's lines, as texts or as objects. */
export const logOf = (linesOf, ...firstLines) =>
  [...firstLines, ...REQUESTS.flatMap(linesOf)].map((line) =>
    typeof line === 'string' ? line : JSON.stringify(line),
  )

const combined = (r) => `192.0.2.7 - - [${r.local} +0000] "${r.line}" ${r.status} 512 "-" "curl/8.5.0"`
const pino = (r, more) => ({ level: 30, time: r.ms, pid: 7, hostname: `pod-${r.id}`, ...more })

/** By name: the format that it is read as, the host in its keys, and its lines. */
export const LOGS = {
  nginx: [
    'access log',
    '',
    logOf(combined, ...Array(30).fill('2025/03/04 09:59:58 [notice] 1#1: start worker process')),
  ],
  'Apache with virtual hosts': ['access log', HOST, logOf((r) => `${HOST}:443 ${combined(r)}`)],
  lighttpd: ['access log', HOST, logOf((r) => combined(r).replace(' - ', ` ${HOST} `))],
  'a client known by name': [
    'access log',
    '',
    logOf((r) => combined(r).replace('192.0.2.7', `c${r.id}.example`)),
  ],
  'forwarded addresses': ['access log', '', logOf((r) => `198.51.100.${r.id}, ${combined(r)}`)],
  'morgan, whose clients left': ['access log', '', logOf((r) => combined(r).replace(/ 20\d 512/, ' - -'))],
  'morgan through a JSON logger': [
    'access log, wrapped in JSON',
    '',
    logOf((r) => ({ level: 'http', message: combined(r) })),
  ],
  Envoy: ['access log', '', logOf((r) => `[${r.iso}] "${r.line}" ${r.status} - 0 512 3 2 "-" "curl/8.5.0"`)],
  'pino-http': [
    'pino-http',
    HOST,
    logOf(
      (r) => {
        const req = { id: r.id, method: r.method, url: r.url, query: {}, headers: { host: HOST } }
        return [
          pino(r, { req, msg: 'in the handler' }),
          pino(r, { req, res: { statusCode: r.status }, msg: 'request completed' }),
        ]
      },
      'Error: not JSON',
      '    at main (app.js:1:1)',
      '{"level":30,"ti',
    ),
  ],
  Fastify: [
    'Fastify',
    HOST,
    logOf((r) => {
      const [reqId, req, res] = [
        'req-1',
        { method: r.method, url: r.url, host: HOST },
        { statusCode: r.status },
      ]
      return [
        pino(r, { reqId, req, msg: 'incoming request' }),
        pino(r, { reqId, hostname: 'elsewhere', res: { statusCode: 500 }, msg: 'request completed' }),
        pino(r, { reqId, req, res, err: { message: 'no' }, msg: 'no' }),
        pino(r, { reqId, res, responseTime: 1.5, msg: 'request completed' }),
      ]
    }),
  ],
  Caddy: [
    'Caddy',
    HOST,
    logOf(
      (r) => {
        const request = {
          proto: 'HTTP/2.0',
          method: r.method,
          host: HOST,
          uri: r.url,
          headers: { Accept: ['*/*'] },
        }
        return ['http.log.error', 'http.log.access.log0'].map((logger) => ({
          ts: r.ms / 1000 + 1e-5,
          logger,
          request,
          status: r.status,
        }))
      },
      { level: 'info', ts: 1_741_082_399.5, msg: 'serving initial configuration' },
    ),
  ],
  Traefik: [
    'Traefik',
    HOST,
    logOf((r) => ({
      DownstreamStatus: r.status,
      RequestHost: HOST,
      RequestMethod: r.method,
      RequestPath: r.url,
      StartUTC: r.iso.replace('Z', '000001Z'),
      msg: '',
      time: '2025-03-04T10:00:09Z',
    })),
  ],
  'nginx as JSON, with $request': [
    'JSON access log',
    '',
    logOf((r) => ({
      time_local: `${r.local} +0000`,
      request: r.line,
      status: `${r.status}`,
      request_time: '0.004',
    })),
  ],
  'nginx as JSON, with $uri and $args': [
    'JSON access log',
    HOST,
    logOf((r) => ({
      time: 0.004,
      msec: `${r.ms / 1000}.000`,
      request_method: r.method,
      uri: r.path,
      args: r.query,
      host: HOST,
      status: r.status,
    })),
  ],
  'JSON with dots in its names': [
    'JSON access log',
    '',
    logOf((r) => ({
      '@timestamp': r.iso,
      http: { 'request.method': r.method, response: { status_code: r.status } },
      'url.original': r.url,
    })),
  ],
  "Google Cloud's JSON": [
    'JSON access log',
    HOST,
    logOf((r) => ({
      timestamp: r.iso,
      httpRequest: { requestMethod: r.method, requestUrl: `https://${HOST}${r.url}`, status: r.status },
    })),
  ],
  'an Application Load Balancer': [
    'AWS load balancer',
    HOST,
    logOf(
      (r) =>
        `h2 ${r.iso.replace('Z', '123Z')} app/shop/0f3a 192.0.2.7:4100 ${r.status === 403 ? '- -1 -1 -1 403 -' : `10.0.0.1:80 0.000 0.002 0.000 ${r.status} ${r.status}`} ` +
        `34 366 "${r.method} https://${HOST}:443${r.url} HTTP/2.0" "curl/8.5.0" - - - "Root=1-5" "-" "-" 0 ${r.iso} "forward"`,
    ),
  ],
  'a Classic Load Balancer': [
    'AWS load balancer',
    HOST,
    logOf(
      (r) =>
        `${r.iso} shop 192.0.2.7:4100 10.0.0.1:80 0.00007 0.001 0.00005 ${r.status} ${r.status} 0 29 "${r.method} http://${HOST}:80${r.url} HTTP/1.1" "-" - -`,
    ),
  ],
  CloudFront: [
    'W3C log',
    HOST,
    logOf(
      (r) =>
        [
          '2025-03-04',
          r.clock,
          'FRA2',
          r.method,
          'd1.cloudfront.example',
          r.path,
          r.status,
          r.query || '-',
          HOST,
        ].join('\t'),
      '#Version: 1.0',
      '#Fields: date time x-edge-location cs-method cs(Host) cs-uri-stem sc-status cs-uri-query x-host-header',
    ),
  ],
  'IIS, whose fields change': [
    'W3C log',
    '',
    logOf(
      (r) =>
        r.id < 2
          ? `2025-03-04 ${r.clock} 10.0.0.1 ${r.method} ${r.path} ${r.query} ${r.status}`
          : [
              '#Fields: date time sc-status cs-method cs-uri-stem',
              `2025-03-04 ${r.clock} ${r.status} ${r.method} ${r.path}`,
            ].join('\n'),
      '#Software: Microsoft Internet Information Services 10.0',
      '#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query sc-status',
    ),
  ],
  "Heroku, with the application's own log": [
    "Heroku's router",
    HOST,
    logOf((r) => {
      const time = r.iso.replace('Z', '000+00:00')
      const outcome = r.status < 400 ? 'at=info' : 'at=error code=H12 desc="Request timeout"'
      return [
        `${time} app[web.1]: ${combined(r)}`,
        `${time} heroku[router]: ${outcome} method=${r.method} path="${r.url}" host=${HOST} fwd="192.0.2.7" dyno=web.1 status=${r.status} bytes=5`,
      ]
    }),
  ],
  HAProxy: [
    'HAProxy',
    '',
    logOf(
      (r) =>
        `Mar  4 ${r.clock} lb haproxy[8]: 192.0.2.7:4100 [${r.local}.000] web~ app/s1 0/0/1/2/+3 ${r.status} 102 - - ---- 1/1/0/0/0 0/0 ` +
        `{curl/8.5.0} "${r.id % 2 ? r.line : `${r.method} https://${HOST}${r.url} HTTP/2.0`}"`,
      'Mar  4 09:59:58 lb haproxy[8]: Proxy web started.',
    ),
  ],
  'an export to CSV': [
    'CSV access log',
    '',
    logOf(
      (r) => `2025-03-04;${r.clock};${r.method};${r.url};${r.status}`,
      'Date;Time;HTTP Method;URL;Status Code',
    ),
  ],
}
