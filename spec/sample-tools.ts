import { setTimeout as sleep } from 'node:timers/promises'

/** The tools that the programs in `cases` call. */
export const tools = {
  echo: (x) => x,
  add: (a, b) => a + b,
  list: () => [
    { id: 1, tag: 'a' },
    { id: 2, tag: 'b' },
    { id: 3, tag: 'a' },
  ],
  nothing() {},
  bytes: () => Uint8Array.of(1, 2, 255),
  when: () => new Date(0),
  big: () => 9007199254740993n,
  fail: () =>
    Promise.reject(Object.assign(new Error('rate limited'), { name: 'HttpError', code: 'E_RATE', status: 429 })),
  failEmpty: () => Promise.reject(new Error('')),
  slow: (ms) => sleep(ms, 'done'),
  'get-user.v2': () => 'u',
}
