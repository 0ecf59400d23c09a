// The PostgreSQL client, for the programs outside this package.
export { default as pg } from 'pg'
