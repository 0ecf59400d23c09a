import { connect } from 'node:net'
import { createCache, createRateLimiter } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { describe, expect, onTestFinished, test } from 'vitest'
import { HOST, startRedis, until } from '../support/servers.js'
import { lines, read } from './read.js'

describe('our CSV', () => {
  test.each(
    Object.entries({
      plain: lines('time,op,key', '1,read,é', '2.5,write,b'),
      'a BOM, CRLF and no last line end': '\ufeff"time",op,key\r\n1,read,é\r\n2.5,write,"b"',
      'carriage returns': 'time,op,key\r1,read,é\r2.5,write,b\r',
      'semicolons and decimal commas': lines('time;op;key', '1;read;é', '2,5;write;b'),
      'tabs and an empty first column': lines('\ttime\top\tkey', '\t1\tread\té', '\t2.5\twrite\tb'),
      'other letter case and spaces': lines('Time, OP, Key', '1, Read, é', '2.5, WRITE, b '),
      'other and more columns': lines('key,who,op,time,', 'é,"x, y",read,1,', 'b,,write,2.5,,'),
      'a title and empty rows': lines('Export,,', '', 'time,op,key', ',,', '1,read,é', ' ', '2.5,write,b'),
      'two files joined': lines('time,op,key', '1,read,é', 'time,op,key', '2.5,write,b'),
      'a version': lines('time,op,key,stalebound_v1', '1,read,é,', '2.5,write,b,'),
    }),
  )('with %s', async (_, text) => {
    expect((await read(text)).rows).toEqual(['1000 read é', '2500 write b'])
  })

  test('keys may hold separators and quotes', async () => {
    const { events } = await read(lines('time,op,key', '1,read,"a,""b"""', '1,read,5" disk', '1,read,a;b|c'))
    expect(events.map(({ key }) => key)).toEqual(['a,"b"', '5" disk', 'a;b|c'])
  })

  test.each([
    '1714564800.25',
    '1.71456480025e9',
    '2024-05-01T12:00:00.25Z',
    '2024-05-01 12:00:00.250',
    '2024/5/1 12:00:00.250 UTC',
    '2024-05-01T17:30:00.250+05:30',
    '2024-04-30t23:00:00.250000-13',
    '01/May/2024:14:00:00.25 +0200',
    '1714564800250',
    '1714564800250000',
    '1714564800250000000',
    '01.05.2024 12:00:00.25',
    '"Wed, 01 May 2024 12:00:00.25 GMT"',
    '"May 1, 2024 @ 12:00:00.250"',
    '2024-05-01 12:00:00.25 PM',
  ])('the time %s', async (time) => {
    expect((await read(lines('time,op,key', `${time},read,a`))).rows).toEqual(['1714564800250 read a'])
  })

  test('times that count from zero keep the unit of the first', async () => {
    const text = lines('time,op,key', '0,read,a', '1714564800250,read,a')
    await expect(read(text)).rejects.toThrow(/Line 3: .*too large.*--time-unit ms/)
    expect((await read(text, { timeUnit: 'ms' })).rows).toEqual(['0 read a', '1714564800250 read a'])
  })

  test.each([
    [',read,a', 'the time is ""'],
    ['0x10,read,a', 'the time is "0x10"'],
    ['01/02/2024 10:00,read,a', '--date-order dmy'],
    ['2023-02-29T00:00:00Z,read,a', 'not on the calendar'],
    ['2023-02-01T10:60:00Z,read,a', 'not on the calendar'],
    ['1.71456E+09,read,a', 'lost digits'],
    ['1,set,a', 'the op is "set". Add --writes set'],
    ['1,read', 'the key is empty'],
    ['1,read,a,b', 'it has 4 cells, and the header has 3'],
    ['1,read,"a', 'a quoted cell must end'],
    ['1,read,"a"b', 'a quoted cell must end'],
  ])('refuses %j', async (row, cause) => {
    const failure = await read(lines('time,op,key', '', '1,read,a', row)).catch((error) => error)
    expect(failure).toMatchObject({ code: 'INVALID_TRACE', message: expect.stringMatching(/^Line 4: /) })
    expect(failure.message).toContain(cause)
  })

  test.each([
    ['time,op,key,stalebound_v3\n1,read,a,\n', 'Upgrade stalebound'],
    ['time,op,key,key\n1,read,a,b\n', 'two columns are named "key"'],
    [Buffer.from('PK\n\0\0a,b\n1,2\0\n'), 'unpack anything but gzip'],
    ['time,op,key\n', 'a header, but no rows'],
    ['date,time,method,url\n', 'a header, but no rows'],
    ['time,op,key\n1,read,\n2,read,\n', /^Line 2: the key is empty. The lines after it are no better.$/],
    ['time,op,key\n1,read,\n2,read,a\n', /^Line 2: the key is empty. Add --skip-bad-lines/],
    ['{"time":1,"op":"read","key":"a"}\n{"time":1,"key":"a"}\n', 'Line 2: the op is missing'],
    ['n/a,a,1,9,1,get,0\n0,a,1,9,1,get,0\n', 'Line 1: the time is "n/a"'],
    ['[\n  {\n    "time": 1\n  }\n]\n', "jq -c '.[]'"],
    ['GET /a 200 5 - 0.3 ms\n', 'no time'],
    ['\n\n', 'is empty'],
    [Buffer.from('\ufefftime,op,key\n1,read,a\n', 'utf16le'), 'not UTF-8'],
    [Buffer.from('time,op,key\n1,read,é\n', 'latin1'), 'Line 2: the key is not UTF-8'],
  ])('refuses the file %#', async (text, cause) => {
    await expect(read(text, {})).rejects.toThrow(cause)
  })
})

test('JSON Lines', async () => {
  const text = lines(
    '\ufeff{"time":1,"op":"read","key":42,"more":{}}',
    '{"Time":"1970-01-01T00:00:02Z","Op":"WRITE","Key":"a"}',
    '{"time":3,"op":"read"}',
    '[1]',
    '{"time":3,"op":"read","key":12345678901234567890}',
    '{"time":3,',
  )
  const { rows, summary } = await read(text, { skipBadLines: true })
  expect(rows).toEqual(['1000 read 42', '2000 write a'])
  expect(summary).toMatchObject({ ignored: { 'other lines': 1 }, firstOtherLine: 4 })
  expect(summary.badLines.map(({ line, cause }) => `${line} ${cause.split('.')[0]}`)).toEqual([
    '3 the key is missing',
    '5 the key is a number too large to read exactly',
    '6 it is not JSON',
  ])
})

test('access logs', async () => {
  const entry = (second, request, status = 200) =>
    `192.0.2.1 - - [01/Jan/1970:01:00:0${second} +0100] "${request}" ${status} 12 "-" "Agent \\"x\\" [1]"`
  const { rows, summary } = await read(
    lines(
      entry(3, 'GET /a?b=1 HTTP/1.1'),
      entry(1, 'HEAD /a HTTP/2.0', 404),
      'shop.example:443 2001:db8::1 - ann [1970-01-01T00:00:04+00:00] "GET /a b\\"c" 200 -',
      entry(5, 'PUT /a HTTP/1.1', 204),
      entry(6, 'DELETE /a HTTP/1.1', 403),
      entry(7, 'POST /login HTTP/1.1'),
      entry(8, '\\x16\\x03\\x01', 400),
      entry(8, '', 400),
    ),
  )
  expect(rows).toEqual([
    '1000 read /a',
    '3000 read /a?b=1',
    '4000 read shop.example/a b\\"c',
    '5000 write /a',
  ])
  expect(summary).toMatchObject({
    format: 'access log',
    reordered: 1,
    ignored: { 'failed writes': 1, 'POST requests': 1, 'other or malformed requests': 2 },
  })
})

test("Twitter's format: each miss explains one set, for a short while", async () => {
  const { rows, summary } = await read(
    lines(
      '0,a,b,3,0,1,get,0',
      '0,a,b,3,0,2,get,0',
      '1,a,b,3,9,1,add,60',
      '1,a,b,3,9,2,set,60',
      '2,a,b,3,9,2,set,60',
      '3,c,1,9,1,gets,0',
      '3,c,1,9,1,cas,60',
      '4,d,1,0,1,get,0',
      '15,d,1,9,1,set,60',
      '16,d,1,0,1,delete,0',
    ),
  )
  expect(rows).toEqual([
    ...['0 read a,b', '0 read a,b', '2000 write a,b'],
    ...['3000 read c', '3000 write c'],
    ...['4000 read d', '15000 write d', '16000 write d'],
  ])
  expect(summary.ignored).toEqual({ 'refills after a miss': 2 })
})

test("Twitter's format, saved by a spreadsheet", async () => {
  expect((await read(lines('"1";"a,b";3.0;9.0;1; GET;0;'))).rows).toEqual(['1000 read a,b'])
})

describe("Meta's format", () => {
  const header = 'op_time,key,key_size,op,op_count,size,cache_hits,ttl'

  test('a row stands for op_count operations, and a refill may precede its miss', async () => {
    const { rows, summary } = await read(
      lines(
        header,
        '1,a,8,SET,1,9,0,60',
        '1,a,8,GET,3,9,2,0',
        '1,b,8,SET_LEASE,1,9,0,60',
        '2,a,8,GET_LEASE,1,9,1,0',
        '2,b,8,DELETE,2,0,0,0',
        '2,a,8,SET,1,9,0,60',
      ),
    )
    expect(rows).toEqual(['1000 read a ×3', '2000 read a', '2000 write b ×2', '2000 write a'])
    expect(summary.ignored).toEqual({ 'refills after a miss': 2 })
  })

  test('op_count has a limit', async () => {
    expect((await read(lines(header.replaceAll('_', ' '), '1,a,8,GET,1000000,9,0,0'))).rows).toEqual([
      '1000 read a ×1000000',
    ])
    await expect(read(lines(header, '1,a,8,GET,1000001,9,0,0'))).rejects.toThrow('from 1 to 1000000')
  })
})

describe('MONITOR', () => {
  const command = (time, words, client = '0 127.0.0.1:5000') =>
    `${time}.000000 [${client}] ${words.replace(/\S+/g, '"$&"')}`

  test('commands with several keys, databases, scripts and escapes', async () => {
    const { rows, summary } = await read(
      lines(
        'OK',
        command(1, 'MGET a b', '0 [::1]:5000'),
        command(2, 'hget a field', '3 lua'),
        command(3, 'mset c 1 d 2'),
        command(4, 'del a b'),
        command(5, 'auth secret'),
        String.raw`6.000000 [0 unix:/run/redis.sock] "get" "x \"y\" \\"`,
      ),
    )
    expect(rows).toEqual([
      ...['1000 read a', '1000 read b', '2000 read a (db 3)'],
      ...['3000 write c', '3000 write d', '4000 write a', '4000 write b'],
      String.raw`6000 read x \"y\" \\`,
    ])
    expect(summary.ignored).toEqual({ 'other commands': 1 })
  })

  test.each([
    ['set k v EX 10', 9, 1],
    ['set k v EX 10', 11, 0],
    ['set k ex px 10000', 11, 0],
    ['setex k 10 v', 11, 0],
    ['set k v exat 20', 19, 1],
    ['set k v', 99, 1],
    ['set k v EX 10;set k v', 11, 2],
    ['set k v EX 10;set k v KEEPTTL', 11, 1],
    ['set k v EX 10;getex k EX 20', 11, 1],
    ['rpush k ex', 11, 1],
    ['hset k f v;expire k 10', 11, 0],
    ['set k v;flushall', 2, 1],
  ])('after "%s", a get and a set at %i s show %i change', async (fill, second, changes) => {
    const filling = ['get k', ...fill.split(';')].map((words) => command(1, words))
    const { events } = await read(lines(...filling, command(second, 'get k'), command(second, 'set k v')))
    expect(events.filter(({ op }) => op === 'write')).toHaveLength(changes)
  })

  const changesIn = async (script) => {
    const commands = script.split('; ').map((step) => step.split(/ (.*)/))
    const { rows } = await read(lines(...commands.map(([time, words]) => command(time, words))))
    return rows.filter((row) => row.includes('write'))
  }

  test.each([
    ['1 lrange k 0 -1; 1 multi; 1 del k; 1 rpush k a b; 1 expire k 59; 1 exec', []],
    ['1 lrange k 0 -1; 1 lpush k a; 1 lpush k b; 1 ltrim k 0 9; 1 expire k 59', []],
    ['1 hgetall k; 1 hset k a 1; 1 hgetall k; 2 hset k b 2', []],
    ['1 exists k; 1 zadd k 1 a; 1 zadd k 2 b; 1 zrange k 0 -1', []],
    ['1 get k; 1 unlink k; 1 set k v', []],
    ['1 smembers k; 1 sadd tmp a; 1 rename tmp k', ['1000 write tmp']],
    ['1 hgetall k; 1 hset k a 1; 1 expire k 59; 1 hset k a 2', ['1000 write k']],
    ['1 hgetall k; 1 hset k a 1; 3 hset k a 2', ['3000 write k']],
    ['1 get k; 2 del k; 2 get k; 2 set k v', ['2000 write k']],
    ['1 get k; 2 del k; 5 set k v', ['2000 write k']],
    ['1 get a; 1 get b; 1 set c v; 2 flushdb; 3 flushdb', ['1000 write c', '2000 write a', '2000 write b']],
  ])('the changes in "%s"', async (script, changes) => {
    expect(await changesIn(script)).toEqual(changes)
  })

  test('FLUSHDB changes the keys of its own database, and FLUSHALL those of all', async () => {
    const reads = [command(1, 'get a'), command(1, 'get b', '3 lua')]
    const changes = async (flush) => (await read(lines(...reads, command(2, flush, '3 lua')))).rows.slice(2)
    expect(await changes('flushdb async')).toEqual(['2000 write b (db 3)'])
    expect(await changes('flushall')).toEqual(['2000 write a', '2000 write b (db 3)'])
  })

  test("quotes that Valkey 8.1.1 left unescaped, and redis-cli's own lines", async () => {
    const { rows, summary } = await read(
      lines(
        "Warning: Using a password with '-a' or '-u' option on the command line interface may not be safe.",
        command(1, 'GET item'),
        command(1, 'SET item {"price":10} PX 2000'),
        command(2, 'GET item'),
        command(2, 'SET item C:\\ PX 2000'),
        command(5, 'GET item'),
        command(5, 'SET item {"price":12}'),
        'Error: Server closed the connection',
      ),
    )
    expect(rows).toEqual(['1000 read item', '2000 read item', '2000 write item', '5000 read item'])
    expect(summary.ignored).toEqual({ 'refills after a miss': 2, 'other lines': 2 })
  })

  test.each(['', 'app:'])(
    "a real cache's traffic, with the keyPrefix %j, points to recordTrace",
    async (keyPrefix) => {
      const server = await startRedis()
      onTestFinished(() => server.stop())
      const socket = connect(server.port, HOST)
      onTestFinished(() => void socket.destroy())
      let text = ''
      socket.on('data', (bytes) => {
        text += bytes
      })
      socket.write('MONITOR\r\n')
      await until('the server is monitored', () => text.includes('OK'))
      const store = redisStore(server.url, { timeout: '20s', ...(keyPrefix && { keyPrefix }) })
      const cache = createCache({ store, namespace: 'shop' })
      await cache.resource('product', { maxStaleness: '1m', load: (id) => id }).get(1)
      await createRateLimiter({ store, name: 'api', limit: 5, per: '1m' }).consume('a')
      await cache.close().then(() => store.close())
      await server.nodes[0].admin.get('theirs')
      await until('the last command shows', () => text.endsWith('"theirs"\r\n'))

      await expect(read(text)).rejects.toThrow(/recordTrace.*--skip-bad-lines/)
      for (const options of [{ skipBadLines: true }, { prefix: 'their' }]) {
        expect((await read(text, options)).events).toMatchObject([{ op: 'read', key: 'theirs' }])
      }
    },
  )

  test('a line that is cut short is refused without its words', async () => {
    const failure = await read(`${command(1, 'get a')}\n2.0 [0 lua] "auth" "secr`).catch((error) => error)
    expect(failure.message).toMatch(/^Line 2: .*cut short/)
    expect(failure.message).not.toContain('secr')
  })
})
