// Every public method, on each store, with few, usual and ten times the usual number of keys.
import { rowsOf } from '../methods/rows.js'

export default () => rowsOf('methods')
