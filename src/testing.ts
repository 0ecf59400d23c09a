export { type BackendCheck, backendChecks } from './backends/checks.js'
export { ManualClock } from './time/manual-clock.js'
