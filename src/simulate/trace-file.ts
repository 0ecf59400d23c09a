import { open } from 'node:fs/promises'
import { TraceError } from './trace.js'

export interface TraceFile {
  name: string
  bytes: AsyncIterable<Buffer>
  /** How much of it has been read, from 0 to 1. Undefined for a pipe. */
  share(): number | undefined
}

/** Opens a path, or standard input for `-`. */
export async function openTraceFile(path: string): Promise<TraceFile> {
  if (path === '-') return { name: 'Standard input', bytes: process.stdin, share: () => undefined }
  const file = await open(path)
  const stats = await file.stat()
  if (stats.isDirectory()) {
    await file.close()
    throw new TraceError(`${JSON.stringify(path)} is a folder. Give one file, or pipe several into "-".`)
  }
  const bytes = file.createReadStream()
  return { name: path, bytes, share: () => (stats.size > 0 ? bytes.bytesRead / stats.size : undefined) }
}
