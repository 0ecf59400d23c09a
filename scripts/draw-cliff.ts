import { writeFileSync } from 'node:fs'
import { COLOURS } from '../src/report/page.js'
import { loadsOverTime } from '../src/report/simulation-charts.js'
import { formatCount } from '../src/report/terminal.js'
import { namedPolicy } from '../src/simulate/policies.js'
import { SCENARIOS } from '../src/simulate/scenarios.js'
import { simulate } from '../src/simulate/simulate.js'
import { parseDuration } from '../src/time/duration.js'

// Draws docs/cliff.svg from a run of the top-of-the-minute scenario: npx tsx scripts/draw-cliff.ts

const TITLES = { fixed: 'A flat 60 s TTL', jitter: 'With 10% jitter', level: "stalebound's default" }

// A minute longer than the command runs it, for a third cliff.
const scenario = { ...SCENARIOS['top-of-the-minute'], durationMs: 190_000 }
const budgetMs = parseDuration('maxStaleness', scenario.defaults.maxStaleness)
const simulation = await simulate(scenario.events(1), {
  budgetMs,
  warmUpMs: parseDuration('warmUp', scenario.defaults.warmUp),
  policies: Object.keys(TITLES).map((name) => namedPolicy(name as keyof typeof TITLES, { budgetMs })),
})

const { text } = loadsOverTime(
  simulation,
  ({ name, peakLoadsPerSecond }) =>
    `${TITLES[name as keyof typeof TITLES]}: peak ${formatCount(peakLoadsPerSecond)} loads/s`,
)
// As an image it inherits no colour from the page, so its axes take one that suits light and dark.
const standalone = text.replace('<svg ', `<svg xmlns="http://www.w3.org/2000/svg" color="${COLOURS.grey}" `)
writeFileSync(new URL('../docs/cliff.svg', import.meta.url), `${standalone}\n`)
