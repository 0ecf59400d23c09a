import { joinWildcards, shapeOf } from './key-shape.js'
import { KeyStats } from './key-stats.js'
import { endsInOwner, isCommon, namesSecrets } from './key-words.js'

/** A position with more different names than this holds a variable, such as a user's name. */
const MAX_NAMES = 256
/** Names that an id follows, as in `invoice:*`, are likelier to be prefixes, and have more room. */
const MAX_PREFIXES = 1024
/** Past this, a key that needs a new node is counted under what it shares with the others, then `*`. */
const MAX_NODES = 4000
const MAX_DEPTH = 10
/** A name with fewer keys than this may be a value rather than a part of the naming scheme. */
const FEW_KEYS = 10
/** After a word such as `token`, a name is shown only if this many keys share it. */
const NO_SECRET_KEYS = 20
/** So many first names with one key each are values. */
const MANY_SINGLES = 30

/** A step is a name with the separator after it, such as `user:`. The last step of a key has none. */
const STEPS = /[^:|/#]*[:|/#]|[^:|/#]+/g
const WEAK_STEPS = /[^-_. ]*[-_. ]|[^-_. ]+/g

const separatorOf = (step: string) => /[-:|/#_. ]$/.exec(step)?.[0] ?? ''
const isId = (step: string | undefined) => step !== undefined && /^\{?\*/.test(step)

class Node {
  stats: KeyStats | undefined = undefined
  readonly children = new Map<string, Node>()
  /** The separators before which a new name counts as `*`, unless it looks like a prefix. */
  readonly variableBefore = new Set<string>()

  keys(): number {
    let keys = this.stats?.keys ?? 0
    for (const child of this.children.values()) keys += child.keys()
    return keys
  }
}

interface Name {
  step: string
  node: Node
  keys: number
  /** An id follows it, or is a part of it. */
  hasId: boolean
}

function stepsOf(shape: string): string[] {
  const steps = shape.match(/[:|/#]/.test(shape) ? STEPS : WEAK_STEPS) ?? []
  return steps.length > MAX_DEPTH ? [...steps.slice(0, MAX_DEPTH - 1), '*'] : steps
}

/** A node's children, apart from the wildcards. The largest comes first. */
function namesUnder({ children }: Node): Name[] {
  return [...children]
    .filter(([step]) => step !== `*${separatorOf(step)}`)
    .map(([step, node]) => {
      const hasId = step.includes('*') || [...node.children.keys()].some(isId)
      return { step, node, keys: node.keys(), hasId }
    })
    .sort((a, b) => b.keys - a.keys)
}

/** The step, with whatever follows a word such as `token` or `user` in it hidden. */
function hideWithin(step: string, showsNames: boolean): string {
  for (const { index } of step.slice(0, -1).matchAll(/[-_.= ]/g)) {
    const [before, after] = [step.slice(0, index + 1), step.slice(index + 1)]
    const isName = !showsNames && endsInOwner(before) && /\p{L}/u.test(after) && !isCommon(after)
    if (isName || namesSecrets(before)) return `${before}*${separatorOf(step)}`
  }
  return step
}

/** Which of a key's first names are values, as in `ann:cart` and `bob:cart`. The others are prefixes. */
function firstValues(names: Name[]): (name: Name) => boolean {
  const rare = names.filter(({ keys, step }) => keys < FEW_KEYS && !isCommon(step))
  const singles = rare.filter(({ keys }) => keys === 1).length
  const namesBefore = new Map<string, number>()
  for (const { node } of rare) {
    for (const next of node.children.keys()) namesBefore.set(next, (namesBefore.get(next) ?? 0) + 1)
  }
  return ({ node, keys, hasId }) =>
    keys < FEW_KEYS &&
    ((keys === 1 && singles >= MANY_SINGLES) ||
      (!hasId &&
        (node.children.size === 0 ||
          [...node.children.keys()].some((next) => (namesBefore.get(next) ?? 0) > 1))))
}

/** Further on in a key, a name is a value unless many keys share it, or a few with ids of their own. */
function isLaterValue({ step, keys, hasId }: Name, prefix: string): boolean {
  if (!step.includes('*') && (endsInOwner(prefix) || /^\p{Lu}{5}/u.test(step))) return true
  return keys < (hasId && !prefix.includes('*') ? 2 : FEW_KEYS)
}

function addTo(patterns: Map<string, KeyStats>, pattern: string, stats: KeyStats): void {
  const existing = patterns.get(pattern)
  if (existing) existing.absorb(stats)
  else patterns.set(pattern, stats)
}

/** Among many ids, a few have a part that looks like a word by chance. They go back to their pattern. */
function absorbStrays(patterns: Map<string, KeyStats>): void {
  for (const [pattern, stats] of patterns) {
    if (stats.keys >= FEW_KEYS) continue
    const fields = pattern.split(':')
    const home = fields
      .map((field, i) =>
        i > 0 && field.includes('*') ? patterns.get(fields.with(i, '*').join(':')) : undefined,
      )
      .find((general) => general !== undefined && general.keys >= 20 * stats.keys)
    if (home === undefined) continue
    home.absorb(stats)
    patterns.delete(pattern)
  }
}

/** Groups keys into patterns such as `user:*:cart`, in bounded memory whatever the keys look like. */
export class PatternTree {
  /** Whether `showsNames` would have shown more. */
  hasHiddenNames = false
  private readonly root = new Node()
  private nodes = 0
  private readonly recentShapes = new Map<string, KeyStats>()

  /** With `showsNames`, a word is hidden only if it is one of very many, or may be a secret. */
  constructor(private readonly showsNames = false) {}

  /** Where a key is counted. Valid until the next call, which may merge patterns. */
  statsFor(key: string): KeyStats {
    const shape = shapeOf(key)
    let stats = this.recentShapes.get(shape)
    if (stats === undefined) {
      const leaf = this.descend(stepsOf(shape))
      stats = leaf.stats ??= new KeyStats()
      if (this.recentShapes.size >= 1024) this.recentShapes.clear()
      this.recentShapes.set(shape, stats)
    }
    return stats
  }

  /** Ends the grouping. */
  finish(): Map<string, KeyStats> {
    const patterns = new Map<string, KeyStats>()
    const visit = (node: Node, prefix: string) => {
      if (node.stats?.keys) addTo(patterns, joinWildcards(prefix), node.stats)
      this.hideValues(node, prefix)
      for (const [step, child] of node.children) visit(child, prefix + step)
    }
    visit(this.root, '')
    absorbStrays(patterns)
    return patterns
  }

  private descend(steps: string[]): Node {
    let node = this.root
    for (const [depth, name] of steps.entries()) {
      const step = node.children.has(name) ? name : this.admit(node, name, steps[depth + 1])
      // The first steps have room of their own, so that one sprawling family cannot hide the others.
      const isFull = this.nodes >= (depth < 2 ? 1.5 * MAX_NODES : MAX_NODES)
      if (isFull && !node.children.has(step)) return this.child(node, '*')
      node = this.child(node, step)
    }
    return node
  }

  /** The step under which a name that is new at this position goes. */
  private admit(node: Node, step: string, next: string | undefined): string {
    const separator = separatorOf(step)
    const isOpen = !node.variableBefore.has(separator)
    if (isOpen && node.children.size < MAX_NAMES) return step
    if ((isId(next) && node === this.root) || isCommon(step)) {
      if (node.children.size >= MAX_PREFIXES) this.keepLargest(node, namesUnder(node), MAX_PREFIXES / 2)
      return step
    }
    if (isOpen) {
      node.variableBefore.add(separator)
      const isRival = (name: Name) =>
        separatorOf(name.step) === separator && !(name.hasId && node === this.root) && !isCommon(name.step)
      this.keepLargest(node, namesUnder(node).filter(isRival), MAX_NAMES / 4)
    }
    return `*${separator}`
  }

  private keepLargest(node: Node, names: Name[], count: number): void {
    for (const [rank, { step, keys }] of names.entries()) {
      const isKept =
        rank < count && (keys >= FEW_KEYS / 2 || (keys > 1 && node === this.root) || isCommon(step))
      if (!isKept) this.rename(node, step, `*${separatorOf(step)}`)
    }
    this.recentShapes.clear()
  }

  /** With all keys counted: hides the names that look like values, and those that could be secrets. */
  private hideValues(node: Node, prefix: string): void {
    const names = namesUnder(node)
    const followsSecretWord = namesSecrets(prefix)
    const isFirst = !/[\p{L}*]/u.test(prefix)
    const isValue = isFirst ? firstValues(names) : (name: Name) => isLaterValue(name, prefix)
    for (const name of names) {
      const { step, keys } = name
      const isRare = keys < NO_SECRET_KEYS
      const maybeSecret = (isRare && followsSecretWord) || (keys < FEW_KEYS && /\p{L}{20}/u.test(step))
      const isPlain = this.showsNames || isCommon(step)
      const isHidden = maybeSecret || (!isPlain && isValue(name))
      this.hasHiddenNames ||= isHidden && !maybeSecret && !step.includes('*')
      if (isHidden) this.rename(node, step, `*${separatorOf(step)}`)
      else if (isRare) this.rename(node, step, hideWithin(step, this.showsNames))
    }
  }

  private child(node: Node, step: string): Node {
    let child = node.children.get(step)
    if (child === undefined) {
      child = new Node()
      node.children.set(step, child)
      this.nodes++
    }
    return child
  }

  private rename(node: Node, from: string, to: string): void {
    const moved = node.children.get(from) as Node
    node.children.delete(from)
    this.graft(node, to, moved)
  }

  private graft(parent: Node, step: string, moved: Node): void {
    const target = parent.children.get(step)
    if (target === undefined) {
      parent.children.set(step, moved)
      return
    }
    this.nodes--
    if (target.stats && moved.stats) target.stats.absorb(moved.stats)
    target.stats ??= moved.stats
    for (const [innerStep, inner] of moved.children) this.graft(target, innerStep, inner)
  }
}
