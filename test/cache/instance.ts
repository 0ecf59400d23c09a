// A cache in a process of its own, run by the test that forked it.
const { url, namespace, clockOffsetMs = 0, options = {} } = JSON.parse(process.argv[2]!)
const realNow = Date.now
Date.now = () => realNow() + clockOffsetMs

const { createCache } = await import('stalebound')
const { redisStore } = await import('stalebound/redis')

const answers = new Map<number, (value: unknown) => void>()
let loads = 0
const rows = createCache({ store: redisStore(url, { timeout: '10s' }), namespace }).resource('row', {
  maxStaleness: '10m',
  load: (key: string) =>
    new Promise((resolve) => {
      answers.set(++loads, resolve)
      process.send!({ load: loads, key })
    }),
  ...options,
})

process.on('message', async ({ answer, value, call, key, callers }: any) => {
  if (answer) return answers.get(answer)!(value)
  process.send!({
    call,
    entries: await Promise.all(Array.from({ length: callers }, () => rows.getEntry(key))),
  })
})
process.on('disconnect', () => process.exit())
process.send!({ ready: true })
