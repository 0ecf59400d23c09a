/** Says which tests this system cannot run, and what to do about it. CI leaves nothing out, so there it throws. */
export function leaveOut(tests: string, why: string): undefined {
  if (process.env.CI && process.env.CI !== 'false') throw new Error(`Cannot run ${tests}. ${why}`)
  console.warn(`Left out ${tests}. ${why}`)
}
