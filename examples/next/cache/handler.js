import { createCacheHandler } from 'stalebound/next'
import { options } from './options.js'

export default createCacheHandler(options)
