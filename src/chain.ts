/** A member of at most one `Chain` at a time, which owns the three fields. */
export class Link {
  chain: unknown = undefined
  earlier: Link | undefined = undefined
  later: Link | undefined = undefined
}

/**
 * An ordered set, for members that come and go quickly. A native `Set` leaves each of its outgrown tables
 * pointing to the next, so that former members survive until a full garbage collection.
 */
export class Chain<Member extends Link> {
  first: Member | undefined = undefined
  private last: Member | undefined = undefined

  has(member: Member): boolean {
    return member.chain === this
  }

  add(member: Member): void {
    if (this.has(member)) return
    member.chain = this
    member.earlier = this.last
    if (this.last) this.last.later = member
    else this.first = member
    this.last = member
  }

  /** Returns whether it was a member. */
  delete(member: Member): boolean {
    if (!this.has(member)) return false
    const { earlier, later } = member
    if (earlier) earlier.later = later
    else this.first = later as Member | undefined
    if (later) later.earlier = earlier
    else this.last = earlier as Member | undefined
    member.chain = member.earlier = member.later = undefined
    return true
  }

  /** The present members, without those that are deleted before their turn. */
  *[Symbol.iterator](): Iterator<Member> {
    const members: Member[] = []
    for (let link: Link | undefined = this.first; link; link = link.later) members.push(link as Member)
    for (const member of members) if (this.has(member)) yield member
  }
}
