import { createCache } from 'stalebound'
import { options } from '../cache/options.js'
import { readPrices } from './database.js'

export const prices = createCache(options).resource('price', {
  maxStaleness: '1m',
  load: async (id) => `€${(await readPrices())[id]}`,
  tags: () => ['prices'],
})
