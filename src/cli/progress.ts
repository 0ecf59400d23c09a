import { SingleBar } from 'cli-progress'

export interface Progress {
  /** Cheap enough to call for every batch. Without a `share` (0 to 1) only the text is shown. */
  update(text: string, share?: number): void
  /** Erases the line. Call it in a `finally`, before printing anything else. */
  stop(): void
}

const BAR_WIDTH = 24

/** One line of progress on standard error, if that is a terminal. */
export function startProgress(): Progress {
  const bar = new SingleBar({
    stream: process.stderr,
    clearOnComplete: true,
    // Lines are cut to fit, so that an interrupt leaves no terminal mode switched off.
    linewrap: true,
    format(_options, _state, { text = '', share }: { text?: string; share?: number }) {
      if (share === undefined) return text
      const done = Math.max(0, Math.min(share, 1))
      return `[${'='.repeat(done * BAR_WIDTH).padEnd(BAR_WIDTH)}] ${Math.floor(done * 100)}% ${text}`
    },
  })
  bar.start(1, 0)
  return { update: (text, share) => bar.update(0, { text, share }), stop: () => bar.stop() }
}
