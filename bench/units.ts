export const perSecond = (rate: number) =>
  rate < 1e3
    ? `${rate.toFixed(rate < 10 ? 2 : 0)}/s`
    : rate >= 1e6
      ? `${(rate / 1e6).toFixed(2)}M/s`
      : `${(rate / 1e3).toFixed(rate < 1e5 ? 1 : 0)}k/s`

export const rounded = (value: number) => Number(value.toPrecision(3))

/** How a kind of result is shown and judged. */
export interface Unit {
  show(value: number): string
  better: 'higher' | 'lower'
  /** A result may be worse than the recorded one by this share of it, and by `margin` more. */
  slack: number
  margin?: number
  /** Such a result says nothing about another machine's. */
  isAbsolute?: boolean
}

const withSuffix = (suffix: string) => (value: number) => `${rounded(value)}${suffix}`

export const UNITS = {
  /** Our speed over a peer's or a baseline's. */
  ratio: { show: withSuffix('×'), better: 'higher', slack: 0.2 },
  /** The same from one short measurement. */
  'rough ratio': { show: withSuffix('×'), better: 'higher', slack: 0.4 },
  /** A ratio of counts on a manual clock, which the host's noise does not reach. */
  'exact ratio': { show: withSuffix('×'), better: 'higher', slack: 0.05 },
  /** What we spend over what a peer or a baseline does. */
  cost: { show: withSuffix('×'), better: 'lower', slack: 0.25 },
  count: { show: withSuffix(''), better: 'lower', slack: 0.1 },
  percent: { show: withSuffix('%'), better: 'lower', slack: 0.2, margin: 0.1 },
  bytes: { show: withSuffix(' B'), better: 'lower', slack: 0.1 },
  megabytes: { show: withSuffix(' MB'), better: 'lower', slack: 0.2 },
  milliseconds: { show: withSuffix(' ms'), better: 'lower', slack: 0.5, margin: 2, isAbsolute: true },
  rate: { show: perSecond, better: 'higher', slack: 0.3, isAbsolute: true },
} satisfies Record<string, Unit>

/** By how much `value` is worse than `other`. It is negative where `value` is better. */
export const shortfall = ({ better }: Unit, value: number, other: number) =>
  better === 'higher' ? other - value : value - other

export const isClearlyWorse = (unit: Unit, value: number, recorded: number) =>
  shortfall(unit, value, recorded) > unit.slack * Math.abs(recorded) + (unit.margin ?? 0)
