import { Chain, Link } from '../../chain.js'
import { serverPace, setTimer } from '../../time/clock.js'
import { RENEW_EVERY_MS } from './limits.js'

/** A lease or a fence that this process holds. */
export abstract class Renewed extends Link {
  abstract renew(): void
}

/** Renews each member until it is deleted. Real time drives this, as it does their expiry. */
export class Renewals extends Chain<Renewed> {
  private isPlanned = false
  private isStopped = false

  override add(member: Renewed): void {
    super.add(member)
    this.plan()
  }

  stop(): void {
    this.isStopped = true
  }

  private plan(): void {
    if (this.isPlanned || this.first === undefined) return
    this.isPlanned = true
    setTimer(serverPace, this.renewAll, RENEW_EVERY_MS)
  }

  private readonly renewAll = (): void => {
    if (this.isStopped) return
    this.isPlanned = false
    for (const member of this) member.renew()
    this.plan()
  }
}
