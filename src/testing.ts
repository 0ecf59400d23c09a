export { ManualClock } from './time/manual-clock.js'
