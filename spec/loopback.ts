import { once } from 'node:events'
import { createServer } from 'node:http'
import { buffer } from 'node:stream/consumers'

/** An HTTP server on loopback that lasts as long as the test. It records each request before `handle` answers it. */
export async function listen(test, handle = (_request, response) => response.end('ok'), create = createServer) {
  const requests = []
  const sockets = new Set()
  let connections = 0
  const server = create(async (request, response) => {
    const body = await buffer(request).catch(() => Buffer.alloc(0))
    const { method, url, headers } = request
    requests.push({ method, url, headers, body })
    handle(request, response, body)
  })
  server.keepAliveTimeout = 60_000
  server.on('connection', (socket) => {
    connections++
    sockets.add(socket)
    socket.on('close', () => sockets.delete(socket))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const close = () => {
    for (const socket of sockets) socket.destroy()
    return new Promise((resolve) => server.close(resolve))
  }
  test.after(close)
  const { port } = server.address()
  const host = `127.0.0.1:${port}`
  return { port, host, url: `http://${host}`, requests, sockets, connections: () => connections, close }
}

/** Run options that allow these servers alone. */
export const allowing = (...servers) => ({ outbound: { hosts: servers.map(({ host }) => host) } })

/** A program that answers with the name and message of what this fetch rejects with. */
export const rejectionOf = (url, init = {}) =>
  `return await fetch(${JSON.stringify(url)}, ${JSON.stringify(init)}).then(
    (response) => 'resolved with ' + response.status,
    (error) => error.name + ': ' + error.message,
  )`
