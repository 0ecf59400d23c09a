import { createUseCacheHandler } from 'stalebound/next'
import { options } from './options.js'

export default createUseCacheHandler(options)
