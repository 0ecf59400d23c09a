import { ExpiringTable, type TableKey } from '../../memory/table.js'
import { isBareJson } from '../../redis/serializer.js'
import type { Core } from '../core.js'

const LARGE_TEXT = 8192
const REMEMBERED = { characters: 8 * 2 ** 20, ms: 1000 }

/** Decodes values that are not kept as near copies. A large text that Redis has just sent is not parsed again. */
export class Decoder {
  private recent: ExpiringTable<unknown, string> | undefined = undefined

  constructor(private readonly core: Core) {}

  decode(key: TableKey, encoded: string, now: number): unknown {
    const { snapshots, settings, clock } = this.core
    // Only what no caller can change may be handed out twice.
    if (encoded.length < LARGE_TEXT || !settings.freeze || settings.codec || !isBareJson(encoded))
      return snapshots.decode(encoded)

    this.recent ??= new ExpiringTable({
      clock,
      whenFull: 'evict',
      maxEntries: REMEMBERED.characters / LARGE_TEXT,
      maxBytes: REMEMBERED.characters,
      bytesOf: (text = '') => text.length,
    })
    const known = this.recent.get(key, now)
    if (known !== undefined && this.recent.extra === encoded) return known
    const value = snapshots.decode(encoded)
    this.recent.set(key, value, now, now + REMEMBERED.ms, encoded)
    return value
  }
}
