// Stand-ins for hosts that cannot be run here. Each is one endpoint in front of real servers.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { fileURLToPath } from 'node:url'
import Parser from 'redis-parser'
import { serverCommand } from '../../scripts/install-servers.js'
import { Connection } from '../../src/redis/connection.js'
import { slotOf } from '../../src/redis/slot-map.js'
import { HOST } from './server-node.js'

/** Each character of a word stands for one byte. */
type Handler = (words: string[]) => Promise<unknown>

function encode(reply: unknown): string {
  if (reply instanceof Error) return `-${reply.message.replace(/[\r\n]/g, ' ')}\r\n`
  if (Array.isArray(reply)) return `*${reply.length}\r\n${reply.map(encode).join('')}`
  if (typeof reply === 'number') return `:${reply}\r\n`
  if (reply === null) return '$-1\r\n'
  const text = Buffer.isBuffer(reply) ? reply.toString('latin1') : String(reply)
  return `$${text.length}\r\n${text}\r\n`
}

function readCommands(stream: NodeJS.ReadableStream, onCommand: (words: string[]) => void): void {
  const returnReply = (words: unknown) =>
    onCommand((words as Buffer[]).map((word) => word.toString('latin1')))
  const parser = new Parser({ returnReply, returnError() {}, returnFatalError() {} })
  parser.setReturnBuffers(true)
  stream.on('data', (bytes) => parser.execute(bytes))
}

function upstream(port: number) {
  const connection = new Connection(connect({ host: HOST, port, noDelay: true }))
  connection.useBytes()
  const ask: Handler = (words) =>
    new Promise((resolve) => connection.send(words, (error, reply) => resolve(error ?? reply)))
  return { ask, close: () => connection.close() }
}

/** Runs one command at a time, as Redis does. It has no pub/sub. */
async function startEndpoint(handle: Handler, onStop: () => void) {
  const sockets = new Set<Socket>()
  let turn: Promise<unknown> = Promise.resolve()
  const listener = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.on('error', () => {}))
    readCommands(socket, (words) => {
      const run = () => (words[0] === 'subscribe' ? new Error('ERR unsupported command') : handle(words))
      turn = turn.then(run).then((reply) => socket.write(encode(reply), 'latin1'))
    })
  })
  await once(listener.listen(0, HOST), 'listening')
  const { port } = listener.address() as AddressInfo
  return {
    port,
    url: `redis://${HOST}:${port}`,
    async stop() {
      onStop()
      for (const socket of sockets) socket.destroy()
      await new Promise((resolve) => listener.close(resolve))
    },
  }
}

function keysIn([name = '', ...args]: string[]): string[] {
  if (name.startsWith('eval')) return args.slice(2, 2 + Number(args[1]))
  if (['info', 'ping', 'cluster', 'hello'].includes(name)) return []
  return ['mget', 'del', 'unlink', 'exists'].includes(name) ? args : args.slice(0, 1)
}

/**
 * Many shards that look like one server. Like Redis Cloud, it ends a hash tag at the last `}` and refuses
 * keys of different slots. With `isProxy` it is more like Envoy: it has no INFO, and trusts the first key.
 */
export function startShardedEndpoint(ports: number[], { isProxy = false } = {}) {
  const shards = ports.map(upstream)
  const slotFor = (key: string) => slotOf((/\{(.*)\}/s.exec(key)?.[1] ?? key).replace(/[{}]/g, '_'))
  const handle: Handler = async (words) => {
    const [slot, ...others] = keysIn(words).map(slotFor)
    if (isProxy && slot === undefined && words[0] !== 'ping') return new Error('ERR unsupported command')
    if (!isProxy && others.some((other) => other !== slot)) return new Error('CROSSSLOT Keys in request')
    return shards[Math.floor(((slot ?? 0) * shards.length) / 16_384)]!.ask(words)
  }
  return startEndpoint(handle, () => shards.map((shard) => shard.close()))
}

/** A real server that answers INFO with `info`. */
export function startLookAlike(port: number, info: string) {
  const server = upstream(port)
  return startEndpoint(async (words) => (words[0] === 'info' ? info : server.ask(words)), server.close)
}

/** Runs scripts on a real Lua 5.4, and like Dragonfly, refuses undeclared keys unless a script asks for them. */
export async function startLua54Endpoint(port: number) {
  const server = upstream(port)
  const [program, ...leading] = await serverCommand('lua54')
  const host = fileURLToPath(new URL('lua54-host.lua', import.meta.url))
  const lua = spawn(program!, [...leading, host], { stdio: ['pipe', 'pipe', 'inherit'] })
  const tell = (reply: unknown) => lua.stdin.write(encode(reply), 'latin1')
  let finish = (_: unknown) => {}
  readCommands(lua.stdout, ([verb, ...words]) => {
    if (verb === 'call') return void server.ask(words).then(tell)
    const parser = new Parser({ returnReply: finish, returnError: finish, returnFatalError: finish })
    parser.setReturnBuffers(true)
    parser.execute(Buffer.from(words[0]!, 'latin1'))
  })
  const sources = new Map<string, string>()
  const handle: Handler = async ([name = '', ...args]) => {
    if (!name.startsWith('eval')) return server.ask([name, ...args])
    const [script = '', ...rest] = args
    if (name === 'eval') sources.set(String(await server.ask(['script', 'load', script])), script)
    tell([name === 'eval' ? script : sources.get(script), ...rest])
    return new Promise((resolve) => {
      finish = resolve
    })
  }
  return startEndpoint(handle, () => [server.close(), lua.stdin.end()])
}

/** Shadows `redis` for one script, so that every time it reads or gives is on a clock `behindMs` behind. */
const shiftedRedis = (behindMs: number) => `local real = redis
local function shifted(call) return function(name, ...)
  local words, command = { ... }, string.upper(name)
  for i = 2, #words do
    if words[i - 1] == 'PXAT' or (command == 'PEXPIREAT' and i == 2) then
      words[i] = string.format('%d', words[i] + ${behindMs})
    end
  end
  local reply = call(name, unpack(words))
  if command == 'PEXPIRETIME' and reply > 0 then return reply - ${behindMs} end
  if command ~= 'TIME' then return reply end
  local micros = reply[1] * 1e6 + reply[2] - ${behindMs} * 1000
  return { string.format('%d', micros / 1e6), string.format('%d', micros % 1e6) }
end end
local redis = setmetatable({ call = shifted(real.call), pcall = shifted(real.pcall) }, { __index = real })
`

/** A server whose clock can step back. Redis itself does not start under libfaketime. */
export async function startSteppingEndpoint(port: number) {
  const server = upstream(port)
  const sources = new Map<string, string>()
  let behindMs = 0
  const handle: Handler = async ([name = '', ...args]) => {
    if (!name.startsWith('eval')) return server.ask([name, ...args])
    const [script = '', ...rest] = args
    if (name === 'eval') sources.set(String(await server.ask(['script', 'load', script])), script)
    const source = name === 'eval' ? script : sources.get(script)
    if (source === undefined) return new Error('NOSCRIPT No matching script.')
    return server.ask(['eval', source.replace(/^(#!.*\n)?/, `$1${shiftedRedis(behindMs)}`), ...rest])
  }
  const postponeExpiries = `for _, key in ipairs(redis.call('KEYS', '*')) do
    redis.call('PEXPIRE', key, redis.call('PTTL', key) + ARGV[1]) end`
  return {
    ...(await startEndpoint(handle, server.close)),
    async stepBack(ms: number) {
      behindMs += ms
      await server.ask(['eval', postponeExpiries, '0', String(ms)])
    },
  }
}
