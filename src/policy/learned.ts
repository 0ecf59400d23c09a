export interface LearnedSettings {
  readonly strategy: 'learned'
  readonly target: number
  readonly changesEveryMs: number | undefined
  readonly fingerprint: ((value: unknown) => unknown) | undefined
}
