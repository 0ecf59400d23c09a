import fc from 'fast-check'

/** `FUZZ_RUNS` and `FUZZ_SEED` make a longer or another search. */
export const runs = (usual: number) => ({
  seed: Number(process.env.FUZZ_SEED ?? 1),
  numRuns: Number(process.env.FUZZ_RUNS ?? usual),
})

const pieces = fc.constantFrom(...'",;\t\r\n\\[]{}:-+.e09 %/#~@\0é', '', '1e999', '__proto__', 'null')

/** The text with up to four stretches replaced, or cut short. */
export function damaged(text: string) {
  const edit = fc.tuple(fc.nat(text.length), fc.constantFrom(0, 1, 2, 5, 30, Infinity), pieces)
  return fc
    .array(edit, { minLength: 1, maxLength: 4 })
    .map((edits) =>
      edits.reduce((old, [at, length, piece]) => old.slice(0, at) + piece + old.slice(at + length), text),
    )
}

const WRONG_FIELDS = [undefined, null, true, -1, 1e300, '', 'x', '5', [], [null], [[]], {}, { length: 1 }]

/** The JSON with one field, at any depth, missing or of another type. So it still parses. */
export function mistyped(json: string) {
  const edited = (place: number, wrong: unknown) => {
    let fields = 0
    const text = JSON.stringify(JSON.parse(json), (_, value) => (fields++ === place ? wrong : value))
    return { fields, text: text ?? '' }
  }
  return fc
    .tuple(fc.nat(edited(-1, null).fields - 1), fc.constantFrom(...WRONG_FIELDS))
    .map(([place, wrong]) => edited(place, wrong).text)
}
