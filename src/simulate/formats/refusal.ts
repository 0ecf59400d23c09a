// Says why no format fits a trace, and finds flags with which one does.
import { describe } from '../../options.js'
import { shellWord } from '../../shell-word.js'
import { csv, NUMBERED_CELLS } from './csv.js'
import { bestTime, findFields, hasAllParts, neededParts, plain } from './fields.js'
import type { FormatOptions } from './format.js'
import { EVENT_NAMES, REQUEST_NAMES } from './layouts.js'
import { recognize } from './recognize.js'
import { METHOD, OPERATIONS } from './row-reader.js'
import type { Rows, Sample } from './sample.js'
import { json, textOf, w3c, words } from './syntax.js'
import { timeKindOf } from './timestamp.js'

const NAMES_LISTED = 16
const GUESS_FROM = { rows: 300, names: 100 }
const USUAL_NAMES = {
  ...REQUEST_NAMES,
  op: `${REQUEST_NAMES.op} ${EVENT_NAMES.op}`,
  key: `${REQUEST_NAMES.key} ${EVENT_NAMES.key}`,
}

type Guess = Pick<FormatOptions, 'time' | 'op' | 'key' | 'onlyReads'>

const couldBeHeader = (names: readonly string[]) =>
  names.filter((name) => name !== '').length > 1 && !names.some(timeKindOf)

const isNumbered = ({ names }: Rows) => names[0] === '1'

/** Picks fields by what they hold. It leaves out the parts that need no flag, unless `isWhole`. */
function guessFields(found: Rows, options: FormatOptions, isWhole: boolean): Guess | undefined {
  // The last rows, since a log starts with other lines.
  const [rows, names] = [found.rows.slice(-GUESS_FROM.rows), found.names.slice(0, GUESS_FROM.names)]
  const known = findFields(USUAL_NAMES, found, options)
  const valuesOf = (name: string) => rows.map((row) => textOf(row.get(name))).filter((value) => value !== '')
  const holding = (test: (value: string) => boolean) =>
    names.find((name) => valuesOf(name).filter(test).length > valuesOf(name).length / 2)

  // Among the words of a line, a plain number is seldom a time unless it comes first.
  const times = names.filter((name) => !isNumbered(found) || name === '1' || valuesOf(name).some(isDate))
  const time =
    known.time[0] ??
    bestTime(
      times.map((name) => [name]),
      known.date,
      rows,
    )?.[0]
  const op = known.op[0] ?? holding((value) => METHOD.test(value) || OPERATIONS.has(value.toLowerCase()))
  const variety = (name: string) => new Set(valuesOf(name)).size
  const [mostVaried] = names
    .filter((name) => name !== time && name !== op)
    .sort((a, b) => variety(b) - variety(a))
  const key = known.key[0] ?? holding((value) => /^(?:[A-Z]+ )?(?:https?:)?\//.test(value)) ?? mostVaried
  if (time === undefined || key === undefined) return undefined
  const isProse = isNumbered(found) && op === undefined && key === mostVaried && names.length > 3
  if (isProse && !valuesOf(key).some((value) => value.startsWith('/'))) return undefined
  const guess: Guess =
    op === undefined || options.onlyReads ? { time, onlyReads: true, key } : { time, op, key }
  for (const part of neededParts(options)) {
    if (known[part].length > 0 && (!isWhole || options[part] !== undefined)) delete guess[part]
  }
  return guess
}

const isDate = (value: string) => timeKindOf(value) === 'date'

function listFields({ names }: Rows): string {
  const listed = names.filter((name) => name !== '').slice(0, NAMES_LISTED)
  return `The fields are ${listed.map(describe).join(', ')}${names.length > NAMES_LISTED ? ' and more' : ''}.`
}

function causeOf(found: Rows, guess: Guess, options: FormatOptions): string {
  const isAbsent = (name: string | undefined) =>
    name && !found.names.some((each) => plain(each) === plain(name))
  const absent = [options.time, options.op, options.key].find(isAbsent)
  if (absent) return `No field is named ${describe(absent)}.`
  if (isNumbered(found)) return 'The lines fit no known layout, and have no header.'
  if (options.time && guess.time) return `The field ${describe(options.time)} holds no times.`
  const parts = neededParts(options).filter((part) => guess[part] ?? (part === 'op' && guess.onlyReads))
  return `It is not clear which field is ${parts.map((part) => `the ${part}`).join(', or ')}.`
}

function advice(found: Rows, guess: Guess, options: FormatOptions): string {
  const flags = (['time', 'op', 'key'] as const).flatMap((part) =>
    guess[part] === undefined ? [] : `--${part} ${shellWord(guess[part])}`,
  )
  const lacksOp = guess.onlyReads && !options.onlyReads
  return [
    causeOf(found, guess, options),
    isNumbered(found) ? 'Fields can be given by their numbers, from 1.' : listFields(found),
    lacksOp && 'Name the op with --op, unless every row is a read.',
    `Try ${[...flags, ...(lacksOp ? ['--only-reads'] : [])].join(' ')}`,
  ]
    .filter(Boolean)
    .join(' ')
}

/** The flags that it suggests have been tried on the sample. */
export function explainRefusal(sample: Sample, options: FormatOptions): string {
  const { lines } = sample
  if (lines.length === 0) return 'The trace is empty.'
  if (lines.filter((line) => line.includes('\0')).length > lines.length / 10) {
    return 'The trace is not UTF-8 text. Save it as UTF-8, and unpack anything but gzip.'
  }
  if (/^\s*(?:\[\s*(?:\{|$)|\{\s*$)/.test(lines[0] as string)) {
    const filter = lines[0]?.includes('[') ? "'.[]'" : '.'
    return `The trace is JSON, but not one object to a line. Pipe it in through: jq -c ${filter} FILE`
  }
  const inner = sample.unwrapped()
  const splits = [
    inner.rowsOf(json),
    ...[json, w3c, csv].map((syntax) => sample.rowsOf(syntax, couldBeHeader)),
    inner.rowsOf(words),
    ...[words, ...NUMBERED_CELLS].map((syntax) => sample.rowsOf(syntax)),
  ].filter(({ rows }) => rows.length > 0)

  const tries = splits.flatMap((found) =>
    [false, true].map((isWhole) => ({ found, guess: guessFields(found, options, isWhole) })),
  )
  // A split that shows an op is more likely the right one.
  tries.sort((a, b) => Number(a.guess?.onlyReads ?? false) - Number(b.guess?.onlyReads ?? false))
  for (const { found, guess } of tries) {
    if (guess && recognize(sample, { ...options, ...guess })) return advice(found, guess, options)
  }
  const isHeader = (names: readonly string[]) => hasAllParts(USUAL_NAMES, names, { onlyReads: true })
  if (csv.open(isHeader)(lines.at(-1) as string) === null) return 'The trace has a header, but no rows.'
  const named = splits.find((found) => !isNumbered(found))
  return (
    `The first ${lines.length === 1 ? 'line has' : `${lines.length} lines have`} no time and key that can be read. ` +
    `${named ? `${listFields(named)} ` : ''}A time is a number, or a date with a time of day, like ` +
    '2024-05-01T12:00:00Z. For a log without times, `docker logs --timestamps` adds them.'
  )
}
