import { Controller, Get } from '@nestjs/common'
import { HealthCheck, HealthCheckService } from '@nestjs/terminus'
import { SkipThrottle } from '@nestjs/throttler'
import { StaleboundService } from 'stalebound/nest'

@Controller('health')
@SkipThrottle()
export class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly stalebound: StaleboundService,
  ) {}

  @Get()
  @HealthCheck()
  check() {
    return this.health.check([() => this.stalebound.checkHealth('cache')])
  }
}
