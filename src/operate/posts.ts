import type { RedisLink } from '../redis/link.js'
import { luaScript } from '../redis/script.js'
import { BOARD_FORMAT, type BoardKeys } from './boards.js'

/** A report may take 60 kB, and no reply should hold Redis up. */
const TEXTS_PER_COMMAND = 50

/** Gives the name of each post that has not expired, and how long it has left. */
const LIST_SCRIPT = luaScript(`
local posts = redis.call('ZRANGE', KEYS[1], whole(now + 1), '+inf', 'BYSCORE', 'WITHSCORES')
for i = 2, #posts, 2 do posts[i] = tonumber(posts[i]) - now end
return posts
`)

export interface Posted<Content> {
  readonly name: string
  readonly remainingMs: number
  readonly content: Content
}

/** Undefined for a text that is missing, corrupt or of another format. */
export function parsePost<Content>(text: unknown): Content | undefined {
  try {
    const content = JSON.parse(text as string)
    return content.format === BOARD_FORMAT ? content : undefined
  } catch {
    return undefined
  }
}

/** A board's posts, without those that are corrupt or of another format. */
export async function readPosts<Content>(link: RedisLink, [texts, expiries]: BoardKeys) {
  const list = (await link.run(LIST_SCRIPT, [expiries], [])) as (string | number)[]
  const names = list.filter((_, i) => i % 2 === 0) as string[]
  const pages: Promise<unknown>[] = []
  for (let i = 0; i < names.length; i += TEXTS_PER_COMMAND)
    pages.push(link.command(texts, 'hmget', [texts, ...names.slice(i, i + TEXTS_PER_COMMAND)]))
  return (await Promise.all(pages)).flat().flatMap((text, i): Posted<Content>[] => {
    const content = parsePost<Content>(text)
    return content ? [{ name: names[i] as string, remainingMs: list[2 * i + 1] as number, content }] : []
  })
}
