export function warnOf(error: unknown): void {
  process.emitWarning(error instanceof Error ? error : String(error))
}

/** A listener's bug must not fail the work that it is told about, and must not go unseen. */
export function callListener<News>(listener: (news: News) => unknown, news: News): void {
  try {
    const result = listener(news)
    if (result instanceof Promise) result.catch(warnOf)
  } catch (error) {
    warnOf(error)
  }
}
