import { ClassSerializerInterceptor, Module } from '@nestjs/common'
import { APP_GUARD, APP_INTERCEPTOR } from '@nestjs/core'
import { TerminusModule } from '@nestjs/terminus'
import { ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler'
import { memoryStore } from 'stalebound'
import { StaleboundModule, StaleboundService, throttlerStorage } from 'stalebound/nest'
import { redisStore } from 'stalebound/redis'
import { HealthController } from './health.controller'
import { Product } from './product'
import { ProductsController } from './products.controller'
import { ProductsRepository } from './products.repository'
import { ProductsService } from './products.service'

@Module({
  imports: [
    StaleboundModule.forRootAsync({
      useFactory: () => ({
        // More than one instance needs Redis.
        store: process.env.REDIS_URL ? redisStore(process.env.REDIS_URL) : memoryStore(),
        namespace: 'catalogue',
        classes: [Product],
      }),
    }),
    ThrottlerModule.forRootAsync({
      inject: [StaleboundService],
      useFactory: ({ store }: StaleboundService) => ({
        throttlers: [{ limit: 1000, ttl: 60_000 }],
        storage: throttlerStorage({ store, name: 'catalogue' }),
      }),
    }),
    TerminusModule,
  ],
  controllers: [ProductsController, HealthController],
  providers: [
    ProductsRepository,
    ProductsService,
    { provide: APP_GUARD, useClass: ThrottlerGuard },
    { provide: APP_INTERCEPTOR, useClass: ClassSerializerInterceptor },
  ],
})
export class AppModule {}
