import { type DynamicModule, type FactoryProvider, Inject, type ModuleMetadata } from '@nestjs/common'
import { ModulesContainer } from '@nestjs/core'
import { OptionError } from '../../index.js'
import { checkFunction, checkOptionNames } from '../../options.js'
import { Methods, type Provided } from './methods.js'
import { checkOptions, type StaleboundOptions, StaleboundService } from './service.js'

/** The options of `StaleboundModule.forRootAsync`. */
export interface StaleboundAsyncOptions
  extends Pick<ModuleMetadata, 'imports'>,
    Pick<FactoryProvider<StaleboundOptions>, 'inject' | 'useFactory'> {}

function providedIn(modules: ModulesContainer): Provided[] {
  return [...modules.values()]
    .flatMap(({ providers, controllers, injectables, middlewares }) =>
      [providers, controllers, injectables, middlewares].flatMap((wrappers) => [...wrappers.values()]),
    )
    .filter(({ instance }) => typeof instance === 'object' && instance !== null)
    .map((wrapper) => ({
      instance: wrapper.instance as object,
      isSingleton: !wrapper.isTransient && wrapper.isDependencyTreeStatic(),
    }))
}

function start(modules: ModulesContainer, options: StaleboundOptions): StaleboundService {
  if ([...modules.values()].filter(({ metatype }) => metatype === StaleboundModule).length > 1) {
    throw new OptionError(
      "StaleboundModule is imported twice, and its two caches would miss each other's invalidations. " +
        'It is global, so import it only in the root module.',
    )
  }
  return new StaleboundService(options)
}

function methodsOf(modules: ModulesContainer, service: unknown): Methods | undefined {
  if (!(service instanceof StaleboundService)) return undefined
  service.methods.provided = () => providedIn(modules)
  return service.methods
}

/** Gives every module of an application `StaleboundService`, and its `@Cached` methods their cache. */
export class StaleboundModule {
  /** @internal It is undefined where a test has replaced `StaleboundService` with a mock. */
  constructor(@Inject(Methods) private readonly methods: Methods | undefined) {}

  /** A `store` that is given as it is stays open at shutdown, since other applications may share it. */
  static forRoot(options: StaleboundOptions = {}): DynamicModule {
    return moduleOf({ useFactory: () => options })
  }

  /** Takes the options from a factory, whose `store` is closed at shutdown. */
  static forRootAsync(options: StaleboundAsyncOptions): DynamicModule {
    checkOptionNames('StaleboundModule.forRootAsync', options, ['imports', 'inject', 'useFactory'])
    const factory = checkFunction('StaleboundModule.forRootAsync: useFactory', options.useFactory)
    return moduleOf({
      ...options,
      async useFactory(...injected) {
        const { store, ...rest } = checkOptions(await factory(...injected))
        return { ...rest, store: typeof store === 'object' ? () => store : store }
      },
    })
  }

  /** @internal */
  onModuleInit(): void {
    this.methods?.bindAll()
  }
}

function moduleOf({ imports = [], inject = [], useFactory }: StaleboundAsyncOptions): DynamicModule {
  return {
    module: StaleboundModule,
    global: true,
    imports,
    providers: [
      {
        provide: StaleboundService,
        inject: [ModulesContainer, ...inject],
        useFactory: async (modules, ...injected) => start(modules, await useFactory(...injected)),
      },
      { provide: Methods, inject: [ModulesContainer, StaleboundService], useFactory: methodsOf },
    ],
    exports: [StaleboundService, Methods],
  }
}
