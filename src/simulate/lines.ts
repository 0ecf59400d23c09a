import { pipeline } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { TraceError } from './trace.js'

/** Generous, since a line of MONITOR output holds a whole value. */
export const MAX_LINE_BYTES = 16 * 2 ** 20

const GZIP_MAGIC = Buffer.from([0x1f, 0x8b])
const NEWLINE = 0x0a

/** Unpacks gzip, which is told by its first bytes because standard input has no file name. */
async function* unpacked(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const chunks = (async function* () {
    yield* source
  })()
  let head: Buffer = Buffer.alloc(0)
  while (head.length < GZIP_MAGIC.length) {
    const { done, value } = await chunks.next()
    if (done) break
    head = Buffer.concat([head, value])
  }
  async function* whole() {
    yield head
    yield* chunks
  }
  try {
    const isPacked = head.subarray(0, GZIP_MAGIC.length).equals(GZIP_MAGIC)
    // A failure of the pipeline surfaces through the stream that it returns.
    yield* isPacked ? pipeline(whole, createGunzip({ chunkSize: 2 ** 16 }), () => {}) : whole()
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException
    throw code?.startsWith('Z_')
      ? new TraceError(`The gzip data is damaged or cut short: ${message}.`)
      : error
  } finally {
    void chunks.return().catch(() => {})
  }
}

/** Adds what stands between two line feeds: one line, unless carriage returns end lines too. */
function addLines(lines: string[], text: string): string[] {
  if (!text.includes('\r')) lines.push(text)
  else for (const line of (text.endsWith('\r') ? text.slice(0, -1) : text).split('\r')) lines.push(line)
  return lines
}

/** The lines of a stream, in batches. Each is decoded alone, so that no key pins a whole chunk. */
export async function* readLines(source: AsyncIterable<Buffer>): AsyncGenerator<string[]> {
  let lineCount = 0
  let unfinished: Buffer[] = []
  let unfinishedBytes = 0
  const hold = (piece: Buffer) => {
    unfinished.push(piece)
    unfinishedBytes += piece.length
    if (unfinishedBytes <= MAX_LINE_BYTES) return
    throw new TraceError(
      `Line ${lineCount + 1} is longer than the limit of ${MAX_LINE_BYTES / 2 ** 20} MiB. ` +
        'A trace is text, with one event to a line.',
    )
  }
  const release = () => {
    const line = Buffer.concat(unfinished).toString()
    unfinished = []
    unfinishedBytes = 0
    return line
  }

  for await (const chunk of unpacked(source)) {
    const lines: string[] = []
    let start = 0
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      if (start === 0) hold(chunk.subarray(0, end))
      addLines(lines, start === 0 ? release() : chunk.toString('utf8', start, end))
      lineCount++
      start = end + 1
    }
    hold(chunk.subarray(start))
    yield lines
  }
  if (unfinishedBytes > 0) yield addLines([], release())
}
