// Our sockets never keep the process alive, so this does while a reply is awaited. It is a message port,
// since a timer would hold nothing under a test's fake timers.
import { MessageChannel, type MessagePort } from 'node:worker_threads'

let anchor: MessagePort | undefined
let holders = 0

export function holdProcess(): void {
  anchor ??= new MessageChannel().port1
  if (holders++ === 0) anchor.ref()
}

export function releaseProcess(): void {
  if (--holders === 0) anchor?.unref()
}
