import { steadyNow } from '../../time/clock.js'

const { timeOrigin } = performance

/** The clock that Next.js compares its entries' dates with. */
export const nextNow = () => timeOrigin + performance.now()

/** One of Next's dates, by `steadyNow`. It errs toward earlier. */
export const steadyTimeOf = (date: number) => steadyNow() - (nextNow() - date)
