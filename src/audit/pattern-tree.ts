import { joinWildcards, shapeOf } from './key-shape.js'
import { KeyStats } from './key-stats.js'
import { namesLocks, namesSecrets, namesSessions } from './key-words.js'

/** A position with more different names than this holds a variable, such as a user's name. */
const MAX_NAMES = 256
const MAX_NAMES_KEPT = 64
/** Past this, a key that needs a new node is counted under what it shares with the others, then `*`. */
const MAX_NODES = 4000
const MAX_DEPTH = 10
/** A name with fewer keys than this may be a value rather than a part of the naming scheme. */
const FEW_KEYS = 10
/** After a word such as `token`, a name is shown only if this many keys share it. */
const NO_SECRET_KEYS = 20

/** A step is a name with the separator after it, such as `user:`. The last step of a key has none. */
const STEPS = /[^:|/#]*[:|/#]|[^:|/#]+/g
const WEAK_STEPS = /[^-_. ]*[-_. ]|[^-_. ]+/g

class Node {
  stats: KeyStats | undefined = undefined
  readonly children = new Map<string, Node>()
  /** The separators before which every new name counts as `*`. */
  variableBefore: string[] = []

  keys(): number {
    let keys = this.stats?.keys ?? 0
    for (const child of this.children.values()) keys += child.keys()
    return keys
  }
}

const separatorOf = (step: string) => /[-:|/#_. ]$/.exec(step)?.[0] ?? ''

function stepsOf(shape: string): string[] {
  const steps = shape.match(/[:|/#]/.test(shape) ? STEPS : WEAK_STEPS) ?? []
  return steps.length > MAX_DEPTH ? [...steps.slice(0, MAX_DEPTH - 1), '*'] : steps
}

/** A node's named children, by their separator. */
function namesBySeparator(node: Node): Map<string, { step: string; keys: number }[]> {
  const groups = new Map<string, { step: string; keys: number }[]>()
  for (const [step, child] of node.children) {
    const separator = separatorOf(step)
    if (step === `*${separator}`) continue
    if (!groups.has(separator)) groups.set(separator, [])
    groups.get(separator)?.push({ step, keys: child.keys() })
  }
  return groups
}

/** The step, with whatever follows a word such as `token` in it hidden. */
function hideAfterSecretWord(step: string): string {
  for (const { index } of step.slice(0, -1).matchAll(/[-_.= ]/g)) {
    if (namesSecrets(step.slice(0, index))) return `${step.slice(0, index + 1)}*${separatorOf(step)}`
  }
  return step
}

function addTo(patterns: Map<string, KeyStats>, pattern: string, stats: KeyStats): void {
  const existing = patterns.get(pattern)
  if (existing) existing.absorb(stats)
  else patterns.set(pattern, stats)
}

/** Among many ids, a few look like words by chance. They go back to the pattern that they strayed from. */
function absorbStrays(patterns: Map<string, KeyStats>): void {
  for (const [pattern, stats] of patterns) {
    if (stats.keys >= FEW_KEYS) continue
    const fields = pattern.split(':')
    const home = fields
      .map((_, i) => (i === 0 ? undefined : patterns.get(fields.with(i, '*').join(':'))))
      .find((general) => general !== undefined && general.keys >= 20 * stats.keys)
    if (home === undefined) continue
    home.absorb(stats)
    patterns.delete(pattern)
  }
}

/** Groups keys into patterns such as `user:*:cart`, in bounded memory whatever the keys look like. */
export class PatternTree {
  private readonly root = new Node()
  private nodes = 0
  private readonly recentShapes = new Map<string, KeyStats>()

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
      this.generalize(node, prefix)
      for (const [step, child] of node.children) visit(child, prefix + step)
    }
    visit(this.root, '')
    absorbStrays(patterns)
    return patterns
  }

  private descend(steps: string[]): Node {
    let node = this.root
    for (const [depth, name] of steps.entries()) {
      const step = node.children.has(name) ? name : this.admit(node, name)
      // The first steps have room of their own, so that one sprawling family cannot hide the others.
      const isFull = this.nodes >= (depth < 2 ? 1.5 * MAX_NODES : MAX_NODES)
      if (isFull && !node.children.has(step)) return this.child(node, '*')
      node = this.child(node, step)
    }
    return node
  }

  /** The step under which a name that is new at this position goes. */
  private admit(node: Node, step: string): string {
    const separator = separatorOf(step)
    if (!node.variableBefore.includes(separator) && node.children.size >= MAX_NAMES) this.makeRoom(node)
    if (!node.variableBefore.includes(separator)) return step
    const isVital =
      node === this.root && node.children.size < MAX_NAMES && /^[a-z]*(lock|sess)[a-z]*:$/.test(step)
    return isVital && (namesLocks(step) || namesSessions(step)) ? step : `*${separator}`
  }

  private makeRoom(node: Node): void {
    const [[separator, names] = ['', []]] = [...namesBySeparator(node)].sort(
      (a, b) => b[1].length - a[1].length,
    )
    names.sort((a, b) => b.keys - a.keys)
    for (const [rank, { step, keys }] of names.entries()) {
      if (rank >= MAX_NAMES_KEPT || keys < FEW_KEYS / 2) this.rename(node, step, `*${separator}`)
    }
    if (!node.variableBefore.includes(separator)) node.variableBefore.push(separator)
    this.recentShapes.clear()
  }

  /** With all keys counted: hides the names that look like values, and those that could be secrets. */
  private generalize(node: Node, prefix: string): void {
    const followsSecretWord = namesSecrets(prefix)
    for (const [separator, names] of namesBySeparator(node)) {
      const rare = names.filter(({ keys }) => keys < FEW_KEYS)
      const single = rare.filter(({ keys }) => keys === 1)
      const areValues = node === this.root ? rare.length >= 30 : rare.length >= 10 || single.length >= 4
      for (const { step, keys } of names) {
        if (keys >= NO_SECRET_KEYS) continue
        const isPassphrase = keys < FEW_KEYS && /\p{L}{20}/u.test(step)
        const isHidden = followsSecretWord || isPassphrase || (areValues && keys < FEW_KEYS)
        this.rename(node, step, isHidden ? `*${separator}` : hideAfterSecretWord(step))
      }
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
