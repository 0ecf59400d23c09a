import type { BackendHost } from '../backends/backend.js'
import type { DeclaredTerms } from '../backends/overview.js'
import { Namespace } from '../backends/redis/namespace.js'
import type { Partition } from '../backends/redis/partition.js'
import { PROFILE } from '../backends/redis/protocol.js'
import { RedisShelf } from '../backends/redis/shelf.js'
import { WRAPPED } from '../cache/settings/resource.js'
import { OptionError } from '../errors.js'
import { ignore } from '../ignore.js'
import { checkName, describe, suggest } from '../options.js'
import { escapeName, unescapeKey } from '../redis/keys.js'
import type { RedisLink } from '../redis/link.js'
import { systemClock } from '../time/clock.js'
import { boardKeys, type Registration, type Report } from './boards.js'
import { readPosts } from './posts.js'

/** A resource that the application is known to have. */
export interface KnownResource {
  readonly name: string
  /** Undefined if only its entries tell of it, as when the registry has been evicted. */
  readonly terms: DeclaredTerms | undefined
}

/** It keeps no copies and has no windows of its own: those that the readers left in Redis apply. */
const VISITOR: Omit<BackendHost, 'namespace'> = {
  clock: systemClock,
  isVisitor: true,
  afterFailover: 'keep',
  commitWindowMs: 0,
  keepsCopies: false,
  overviews: () => [],
  notify: ignore,
  warn: ignore,
  relay: () => true,
  inBackground: ignore,
}

/** One command's use of a namespace, through the backend that the application itself uses. */
export class Visit {
  private registryRead: Promise<Map<string, DeclaredTerms>> | undefined = undefined

  private constructor(
    readonly name: string,
    readonly namespace: Namespace,
    readonly partitions: readonly Partition[],
    private readonly boards: ReturnType<typeof boardKeys>,
  ) {}

  /** It lasts until the link is closed. */
  static async start(link: RedisLink, name: string): Promise<Visit> {
    checkName('The namespace', name)
    const [hashTag = ''] = await link.ready()
    const namespace = new Namespace(link, { ...VISITOR, namespace: name }, name)
    return new Visit(name, namespace, await namespace.partitions.all(), boardKeys(link, name, hashTag))
  }

  async readRegistry(): Promise<Map<string, DeclaredTerms>> {
    const posts = await readPosts<Registration>(this.namespace.link, this.boards.registry)
    return new Map(posts.map(({ name, content: { format: _, ...terms } }) => [unescapeKey(name), terms]))
  }

  readReports() {
    return readPosts<Report>(this.namespace.link, this.boards.reports)
  }

  /** Refuses a namespace that no application uses, before anything is written under it. */
  async checkNamespace(): Promise<void> {
    const isRegistered = this.registry().then(({ size }) => size > 0)
    if (await anyOf([isRegistered, ...this.haveField('partition')])) return
    throw new OptionError(
      `No cache has the namespace ${describe(this.name)} on this server. Check the URL's database, and give ` +
        '--key-prefix or --sharded if the application does. Instances of 0.1.0 do not register theirs.',
    )
  }

  /** The registry can be evicted or lag behind. A resource's record in a partition lasts as long as its entries. */
  async resource(typed: string): Promise<KnownResource> {
    checkName('The resource', typed)
    const registering = this.registry()
    for (const name of typed === 'wrap' ? [typed, WRAPPED] : [typed]) {
      const isRegistered = registering.then((registry) => registry.has(name))
      if (await anyOf([isRegistered, ...this.haveField(PROFILE + escapeName(name))]))
        return { name, terms: (await registering.catch(ignore))?.get(name) }
    }
    await this.checkNamespace()
    const names = [...(await registering).keys()]
    const hint = names.length > 0 ? ` ${suggest(typed, names)}` : ''
    throw new OptionError(`The namespace ${describe(this.name)} has no resource ${describe(typed)}.${hint}`)
  }

  /** Like that of a worker that has no loader, so it changes none of the resource's terms in Redis. */
  shelf({ name, terms }: KnownResource, version = ''): RedisShelf {
    return new RedisShelf(this.namespace, {
      name,
      version,
      isStrong: terms?.isStrong ?? false,
      commitWindowMs: terms?.commitWindowMs ?? 0,
      lifeMs: 0,
      holdMs: 0,
      windowMs: 0,
      foundBadEntry: ignore,
    })
  }

  private registry(): Promise<Map<string, DeclaredTerms>> {
    this.registryRead ??= this.readRegistry()
    return this.registryRead
  }

  private haveField(field: string): Promise<boolean>[] {
    return this.partitions.map(async ({ keys: { state } }) => {
      const [record] = (await this.namespace.link.command(state, 'hmget', [state, field])) as unknown[]
      return record !== null
    })
  }
}

/** One yes is enough, even while another shard is away. A no needs every answer. */
function anyOf(answers: Promise<boolean>[]): Promise<boolean> {
  return new Promise((resolve, reject) => {
    for (const answer of answers) answer.then((isYes) => isYes && resolve(true), ignore)
    void Promise.allSettled(answers)
      .then(() => Promise.all(answers))
      .then(() => resolve(false), reject)
  })
}
