import { ignore } from '../../ignore.js'
import { TraceError } from '../trace.js'
import { type FormatOptions, type Interpretation, OTHER_LINES, type ParseContext } from './format.js'
import { LAYOUTS } from './layouts.js'
import { readMeta } from './meta.js'
import { readMonitor } from './monitor.js'
import { interpretBy } from './row-reader.js'
import { type Sample, unlessBad, unwrapper } from './sample.js'
import { readTwitter } from './twitter.js'

/** A cache server's trace is no layout, since what a line means depends on those before it. */
const SERVER_TRACES = [readMonitor, readMeta, readTwitter]

/** An interpretation with less than this share of the best one's lines has matched strays. */
const LEAST_SHARE = 0.02

const byLayouts = (sample: Sample, options: FormatOptions) =>
  LAYOUTS.flatMap((layout) => interpretBy(layout, sample, options) ?? [])

function insideJson(interpretation: Interpretation): Interpretation {
  return {
    ...interpretation,
    title: `${interpretation.title}, wrapped in JSON`,
    open(context) {
      const [unwrap, parser] = [unwrapper(), interpretation.open(context)]
      return {
        parse(line) {
          const inner = unwrap(line)
          if (inner === undefined) context.ignore(OTHER_LINES)
          else parser.parse(inner)
        },
      }
    },
  }
}

/** Whether any event would be left of the sample without its bad lines. */
export function hasSoundLines(interpretation: Interpretation, { lines }: Sample): boolean {
  let events = 0
  const emit: ParseContext['emit'] = (_time, _op, key) => {
    if (key !== '') events++
    return undefined
  }
  const parser = interpretation.open({ emit, ignore, retract: ignore, note: ignore, wants: () => true })
  for (const line of lines) unlessBad(() => parser.parse(line))
  return events > 0
}

/** The most particular way to read the sample. One alone is used, since two may each show the same requests. */
export function recognize(sample: Sample, options: FormatOptions): Interpretation | undefined {
  const namesFields = options.time ?? options.op ?? options.key
  const ofServers = namesFields ? [] : SERVER_TRACES.map((read) => read(sample, options))
  const interpretations = [
    ...ofServers,
    ...byLayouts(sample.unwrapped(), options).map(insideJson),
    ...byLayouts(sample, options),
  ]
  const most = Math.max(1, ...interpretations.map(({ lines }) => lines))
  const interpretation = interpretations.find(({ lines }) => lines >= most * LEAST_SHARE)
  if (
    interpretation &&
    ofServers.includes(interpretation) &&
    (options.reads || options.writes || options.onlyReads)
  ) {
    throw new TraceError(
      `${interpretation.title} has its own ops. Leave out --reads, --writes and --only-reads.`,
    )
  }
  return interpretation
}
