// Next.js bundles the handlers' modules into `middleware.js` and edge routes, where nothing of Node's can load. There
// it uses the Node.js process's own handlers, so these stand-ins only let those modules be evaluated.

const nothing = async () => undefined

function needsNode(): never {
  throw new Error('stalebound needs the Node.js runtime, and this code runs in the edge runtime.')
}

export const memoryStore = () => ({ openBackend: needsNode, on: () => nothing, close: nothing })

export const redisStore = memoryStore

export const createCacheHandler = () =>
  class {
    get = async () => null
    set = nothing
    revalidateTag = needsNode
    resetRequestCache = nothing
  }

export const createUseCacheHandler = () => ({
  get: nothing,
  set: nothing,
  refreshTags: nothing,
  getExpiration: async () => 0,
  // Next.js calls this in an edge route too, beside the class of the Node.js process, which marks the tags.
  updateTags: nothing,
})
