import { describe, expect, test } from 'vitest'
import { expectedRows, LOGS, logOf } from './logs.js'
import { lines, read } from './read.js'

const WRAPPERS = {
  "Docker's json-file": (line) =>
    JSON.stringify({ log: `${line}\n`, stream: 'stdout', time: '2025-03-04T11:00:00.5Z' }),
  'Docker Compose': (line) => `web-1  | ${line}`,
  Kubernetes: (line) => `2025-03-04T11:00:00.123456789Z stdout F ${line}`,
}

describe.each(Object.entries(LOGS))('the log of %s', (_, [format, host, log]) => {
  test('gives the reads and the change, and counts the rest', async () => {
    const { rows, summary } = await read(lines(...log))
    expect(rows).toEqual(expectedRows(host))
    expect(summary).toMatchObject({ format, ignored: { 'failed writes': 1, 'POST requests': 1 } })
  })

  if (/W3C|CSV|wrapped/.test(format)) return
  test.each(Object.entries(WRAPPERS))('gives the same inside %s', async (_, wrap) => {
    expect((await read(lines(...log.map(wrap)))).rows).toEqual(expectedRows(host))
  })
})

describe('virtual hosts', () => {
  const log = lines(
    ...['shop.example:443', 'SHOP.example:80', 'blog.example:443'].map(
      (host, i) =>
        `${host} 192.0.2.7 - - [04/Mar/2025:10:00:01 +0000] "GET /${i < 2 ? 'a' : 'ab'} HTTP/1.1" 200 5`,
    ),
  )
  test.each([
    [{}, ['shop.example/a', 'shop.example/a', 'blog.example/ab']],
    [{ prefix: '/ab' }, ['blog.example/ab']],
    [{ prefix: 'blog.example/' }, ['blog.example/ab']],
    [{ key: 'request' }, ['/a', '/a', '/ab']],
  ])('with %j', async (options, keys) => {
    expect((await read(log, options)).events.map(({ key }) => key)).toEqual(keys)
  })
})

test('one line that looks like another layout does not decide it', async () => {
  const [, , nginx] = LOGS.nginx
  const { summary } = await read(lines(LOGS.HAProxy[2][1], ...Array(20).fill(nginx).flat()))
  expect(summary.format).toBe('access log')
})

test('--writes makes changes of POST requests', async () => {
  const { rows } = await read(lines(...LOGS.nginx[2]), { writes: ['POST'] })
  expect(rows[2]).toBe('1741082403000 write /login')
})

test.each([
  ['timestamp,op,key', { time: 'timestamp' }],
  ['Event Time,Operation,cacheKey', { time: 'Event Time', op: 'Operation', key: 'cacheKey' }],
  ['ts,action,id', { time: 'ts', op: 'action', key: 'id' }],
  ['Time,Op,Key', null],
])('the header %s needs no flag', async (header, fields) => {
  const { rows, summary } = await read(lines(header, '1741082400,GET,a', '1741082401,update,a'))
  expect(rows).toEqual(['1741082400000 read a', '1741082401000 write a'])
  expect(summary.fields).toEqual(fields)
})

describe('a refusal names flags that then work', () => {
  const OPTIONS = { time: 'time', op: 'op', key: 'key', 'time-unit': 'timeUnit', 'date-order': 'dateOrder' }

  /** Does as each message says, taking the first of any choice. */
  async function follow(text, given) {
    const options = { ...given }
    const messages = []
    while (messages.length < 3) {
      const outcome = await read(text, options).catch((error) => error)
      if (!(outcome instanceof Error)) return { rows: outcome.rows, messages }
      messages.push(outcome.message)
      const [advice] = /(?<=Try ).*|(?<=Add )--\S+ [^ .]+/.exec(outcome.message)
      for (const [, flag, quoted, word] of advice.matchAll(/--([a-z-]+)(?: '([^']*)'| ([^-]\S*))?/g)) {
        if (flag === 'only-reads') options.onlyReads = true
        else if (flag === 'writes') options.writes = [word]
        else options[OPTIONS[flag]] = quoted ?? word
      }
    }
    throw new Error(messages.join('\n'))
  }

  const TWO = ['1741082400000 read a', '1741082401000 write a']
  const READS = ['1741082400000 read /a', '1741082401000 read /b']
  // Without a status, the DELETE that failed counts too.
  const REQUESTS = expectedRows('').toSpliced(2, 0, '1741082402000 write /b')

  test.each([
    [
      'which field is the key. The fields are "time", "op", "sku"',
      ['time,op,sku', '1741082400,read,a', '1741082401,write,a'],
      TWO,
    ],
    [
      'which field is the time, or the op, or the key',
      ['Nr;Um welche Zeit;Was;Artikel', '1;04.03.2025 10:00:00;read;/a', '2;04.03.2025 10:00:01;read;/b'],
      READS,
    ],
    ['unless every row is a read', ['time,path', '1741082400,/a', '1741082401,/b'], READS],
    ['have no header', ['1741082400,read,a', '1741082401,write,a'], TWO],
    [
      'have no header',
      logOf((r) => `2025-03-04 ${r.clock},000 INFO 192.0.2.7 ${r.method} ${r.url} took 3ms`),
      REQUESTS,
    ],
    ['have no header', logOf((r) => `192.0.2.7 [${r.local} +0000] ${r.status} "${r.line}"`), REQUESTS],
    [
      'have no header',
      logOf((r) => ({ log: `\u001b[0m${r.method} ${r.url} \u001b[32m200\u001b[0m 1 ms\n`, time: r.iso })),
      REQUESTS,
    ],
    [
      'which field is the time, or the op, or the key',
      logOf((r) => ({ v: 1, meta: { seen: r.ms, call: { how: r.method, to: r.url } } }), { v: 1 }),
      REQUESTS,
    ],
    [
      "a spreadsheet's count of days",
      ['time,op,key', '45720.41666667,read,a', '45721.5,read,a'],
      ['1741082400000 read a', '1741176000000 read a'],
    ],
    [
      'the day or the month first',
      ['time,op,key', '04/03/2025 10:00,read,a', '04/03/25 10:00:01 AM,write,a'],
      TWO,
    ],
    ['Add --date-order mdy.', ['time,op,key', '3/14/2025 1:00 PM,read,a'], ['1741957200000 read a']],
    ['the op is "SET"', ['time,op,key', '1741082400,GET,a', '1741082401,SET,a', '1741082402,PING,a'], TWO],
    [
      'No field is named "kye"',
      ['time,op,sku', '1741082400,read,a', '1741082401,write,a'],
      TWO,
      { key: 'kye' },
    ],
    [
      'No field is named "kye"',
      ['time,op,key', '1741082400,read,a', '1741082401,write,a'],
      TWO,
      { key: 'kye' },
    ],
    [
      '"key" holds no times',
      ['time,op,key', '1741082400,read,a', '1741082401,write,a'],
      TWO,
      { time: 'key' },
    ],
  ])('%s (%#)', async (cause, trace, expected, given = {}) => {
    const { rows, messages } = await follow(lines(...trace), given)
    expect(messages).toEqual([expect.stringContaining(cause)])
    expect(rows).toEqual(expected)
  })
})
