// Calls one handler as Next.js does, with a new instance for each request.
import { fileURLToPath } from 'node:url'
import { callsPerSecond, median, serve } from '../suite.js'

export type Job = { contender: string; redisUrl: string } & (
  | { work: 'get' }
  /** Each tag is on every entry, and the result is the median over the tags. */
  | { work: 'revalidateTag'; entries: number; tags: number }
)

const PATH_TAGS = ['_N_T_/layout', '_N_T_/products/layout', '_N_T_/products/page', '_N_T_/products']
const GET = { kind: 'APP_PAGE', isRoutePPREnabled: false, isFallback: false }
const SET = {
  isRoutePPREnabled: false,
  isFallback: false,
  cacheControl: { revalidate: 3600, expire: 86_400 },
}
const CONTEXT = {
  serverDistDir: fileURLToPath(new URL('.next/server', import.meta.url)),
  revalidatedTags: [],
}
const AT_ONCE = 10

function pageOf(rows: number, tags: string[]) {
  const rscData = Buffer.from('["$","li",null,{"children":"A product"}],'.repeat(rows))
  return {
    kind: 'APP_PAGE',
    html: '<li><a href="/products/1">A product in the catalogue</a></li>'.repeat(rows),
    rscData,
    segmentData: new Map([['/_full', rscData]]),
    headers: { 'x-next-cache-tags': [...PATH_TAGS, ...tags].join(',') },
    status: 200,
  }
}

await serve(async (job: Job) => {
  Object.assign(process.env, { HANDLER: job.contender, REDIS_URL: job.redisUrl })
  const { default: Handler } = await import(new URL('cache/handler.js', import.meta.url).href)
  const get = (key: string) => new Handler(CONTEXT).get(key, GET)
  async function render(key: string, page: unknown) {
    const handler = new Handler(CONTEXT)
    await handler.get(key, GET)
    await handler.set(key, page, { ...SET })
  }
  async function check(key: string, isCached: boolean) {
    if (Boolean(await get(key)) !== isCached)
      throw new Error(`${job.contender} gave the wrong answer for ${key}.`)
  }

  // One peer refuses more than ten calls before it has connected.
  await get('/connect')
  if (job.work === 'get') {
    await render('/products', pageOf(500, ['products']))
    return callsPerSecond(AT_ONCE, () => check('/products', true))
  }

  const tags = Array.from({ length: job.tags }, (_, i) => `tag-${i}`)
  for (let i = 0; i < 200; i++) await new Handler(CONTEXT).revalidateTag([`warm-${i}`], { expire: 0 })
  let next = 0
  const fill = async () => {
    while (next < job.entries) await render(`/products/${next++}`, pageOf(1, tags))
  }
  await Promise.all(Array.from({ length: 10 * AT_ONCE }, fill))
  const samples = ['/products/0', `/products/${job.entries - 1}`]
  for (const key of samples) await check(key, true)
  const times: number[] = []
  for (const tag of tags) {
    const begin = performance.now()
    await new Handler(CONTEXT).revalidateTag([tag], { expire: 0 })
    times.push(performance.now() - begin)
  }
  for (const key of samples) await check(key, false)
  return 1000 / median(times)
})
