import type { Socket } from 'node:net'
import Parser from 'redis-parser'
import { ignore } from '../ignore.js'
import { ReplyError } from './faults.js'

/** Output of this length is worth a system call of its own, so that Redis can start on it. */
const WORTH_A_WRITE = 1024
/** Longer output is written in pieces of this size, each of which shows that the link is alive. */
const PIECE_BYTES = 65_536

const resolved = Promise.resolve()

/** `error` is Redis's error reply, or the reason why the connection closed. It must not throw. */
type OnReply = (error: Error | undefined, reply?: unknown) => void

interface Expected {
  readonly onReply: OnReply
  next: Expected | undefined
}

const lengthOf = (word: string) => word.length

function frame(words: readonly string[], bytesOf: (word: string) => number): string {
  let text = `*${words.length}\r\n`
  for (const word of words) text += `$${bytesOf(word)}\r\n${word}\r\n`
  return text
}

/** One socket that speaks RESP2. It never reconnects, never resends, and does not keep the process alive. */
export class Connection {
  /** Called when bytes arrive, or when the server takes more of the oldest unanswered command. */
  onProgress: () => void = ignore
  /** Set this before subscribing. */
  onMessage: ((channel: string, message: string) => void) | undefined = undefined
  closedBy: Error | undefined = undefined
  wasClosedByServer = false
  private readonly closeListeners: (() => void)[] = []
  private readonly parser = new Parser({
    returnReply: (reply) => this.receive(undefined, reply),
    returnError: (error) => this.receive(new ReplyError(error.message), undefined),
    returnFatalError: () => this.close(Object.assign(new Error(), { code: 'EPROTO' })),
  })
  private oldest: Expected | undefined = undefined
  private newest: Expected | undefined = undefined
  private unsent = ''
  private unsentCount = 0
  private unansweredCount = 0
  private isWritingPieces = false

  /** With `'latin1'`, each character that is sent stands for one byte, and bulk replies are Buffers. */
  private encoding: 'utf8' | 'latin1' = 'utf8'

  constructor(private readonly socket: Socket) {
    socket.unref()
    const onEnd = (error?: Error) => {
      this.wasClosedByServer ||= this.closedBy === undefined
      this.close(error)
    }
    socket.on('error', onEnd).on('close', () => onEnd())
    socket.on('data', (bytes: Buffer) => {
      this.onProgress()
      this.parser.execute(bytes)
    })
  }

  send(words: readonly string[], onReply: OnReply): void {
    if (this.closedBy !== undefined) {
      onReply(this.closedBy)
      return
    }
    // Most commands are ASCII, which one call shows. Measuring each word takes twice as long.
    const text = frame(words, lengthOf)
    const isExact = this.encoding === 'latin1' || Buffer.byteLength(text) === text.length
    this.unsent += isExact ? text : frame(words, Buffer.byteLength)
    this.unsentCount++
    const expected = { onReply, next: undefined }
    if (this.newest === undefined) this.oldest = expected
    else this.newest.next = expected
    this.newest = expected
    // A lone command leaves at once. Small ones that follow it share a write.
    if (++this.unansweredCount === 1 || this.unsent.length >= WORTH_A_WRITE) this.flush()
    else if (this.unsentCount === 1) void resolved.then(this.flush)
  }

  ask(...words: string[]): Promise<unknown> {
    return new Promise((resolve, reject) =>
      this.send(words, (error, reply) => (error ? reject(error) : resolve(reply))),
    )
  }

  /** For keys that may not be text. Call it while nothing is unanswered. */
  useBytes(): void {
    this.encoding = 'latin1'
    this.parser.setReturnBuffers(true)
  }

  onClose(listener: () => void): void {
    if (this.closedBy === undefined) this.closeListeners.push(listener)
    else listener()
  }

  /** Fails whatever is unanswered. */
  close(why = new Error('The connection was closed.')): void {
    if (this.closedBy !== undefined) return
    this.closedBy = why
    this.socket.destroy()
    for (const listener of this.closeListeners) listener()
    while (this.oldest !== undefined) this.receive(why, undefined)
  }

  private receive(error: Error | undefined, reply: unknown): void {
    const { oldest, onMessage } = this
    if (onMessage && Array.isArray(reply) && reply[0] === 'message') {
      onMessage(reply[1], reply[2])
    } else if (oldest === undefined) {
      // A server that turns us away says why without being asked.
      this.close(error)
    } else {
      this.oldest = oldest.next
      // One that reached the old generation would otherwise drag all later ones there.
      oldest.next = undefined
      if (this.oldest === undefined) this.newest = undefined
      this.unansweredCount--
      oldest.onReply(error, reply)
    }
  }

  private readonly flush = (): void => {
    const { unsent, unsentCount } = this
    if (unsentCount === 0 || this.isWritingPieces || this.closedBy !== undefined) return
    this.unsent = ''
    this.unsentCount = 0
    if (unsent.length <= PIECE_BYTES) this.socket.write(unsent, this.encoding)
    else void this.writePieces(Buffer.from(unsent, this.encoding), unsentCount)
  }

  private async writePieces(bytes: Buffer, count: number): Promise<void> {
    this.isWritingPieces = true
    for (let at = 0; at < bytes.length && this.closedBy === undefined; at += PIECE_BYTES) {
      await new Promise((written) => this.socket.write(bytes.subarray(at, at + PIECE_BYTES), written))
      // The system also takes bytes for a dead link, so they excuse no silence about earlier commands.
      if (this.unansweredCount <= count + this.unsentCount) this.onProgress()
    }
    this.isWritingPieces = false
    this.flush()
  }
}
