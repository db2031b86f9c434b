// Node's own formatter. It is large, so `util` loads it only when it is called.
export { default } from 'node-inspect-extracted'
