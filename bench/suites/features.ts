// Each of the cache's features through each interface, on each store, at a small, a usual and ten times the usual size.
import { rowsOf } from '../methods/rows.js'

export default () => rowsOf('features')
