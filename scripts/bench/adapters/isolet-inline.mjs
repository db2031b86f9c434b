import { start as startIsolet } from './isolet.mjs'

export const start = (options) => startIsolet(options, { isolation: 'inline' })
