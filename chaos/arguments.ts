import { InvalidArgumentError } from 'commander'

export function positive(text: string): number {
  if (Number.isFinite(Number(text)) && Number(text) > 0) return Number(text)
  throw new InvalidArgumentError('Expected a number above 0.')
}

export function whole(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text)
  throw new InvalidArgumentError('Expected a whole number of up to 9 digits.')
}
