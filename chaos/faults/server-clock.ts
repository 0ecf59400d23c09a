import { execFile } from 'node:child_process'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

const SOURCE = fileURLToPath(new URL('stepped-clock.c', import.meta.url))

/** The wall clock of the servers that are started with `env`. They all step together. */
export class ServerClock {
  readonly env: Record<string, string>
  private readonly step = new BigInt64Array(1)

  private constructor(private readonly folder: string) {
    this.env = { LD_PRELOAD: join(folder, 'stepped-clock.so'), CLOCK_STEP_FILE: join(folder, 'step') }
  }

  /** Undefined, with a message, where the clock cannot be stepped. */
  static async create(): Promise<ServerClock | undefined> {
    const clock = new ServerClock(await mkdtemp(join(tmpdir(), 'stalebound-clock-')))
    try {
      if (process.platform !== 'linux') throw new Error('It needs Linux.')
      await promisify(execFile)('cc', ['-shared', '-fPIC', '-o', clock.env.LD_PRELOAD as string, SOURCE])
      await writeFile(clock.env.CLOCK_STEP_FILE as string, clock.step)
      return clock
    } catch (error) {
      console.warn(
        `Left out steps of the servers' clock, which need Linux and cc. ${(error as Error).message}`,
      )
      await clock.remove()
      return undefined
    }
  }

  stepBy(ms: number): Promise<void> {
    Atomics.add(this.step, 0, BigInt(ms))
    // In place, since the servers have the file mapped.
    return writeFile(this.env.CLOCK_STEP_FILE as string, this.step, { flag: 'r+' })
  }

  remove(): Promise<void> {
    return rm(this.folder, { recursive: true, force: true })
  }
}
