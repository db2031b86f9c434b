// Follows an API's redirects by hand, since `fetch` would go to any address, and take most headers with it.
import { fetchPublic } from './agent-http.ts'
import type { ApiRequest } from './openapi-request.ts'

const MAX_REDIRECTS = 20
const REDIRECTS = new Set([301, 302, 303, 307, 308])

function redirected(request: ApiRequest, status: number, location: string, api: URL): ApiRequest {
  const url = new URL(Buffer.from(location, 'latin1').toString(), request.url)
  if (url.protocol !== 'https:' && url.protocol !== api.protocol)
    throw new Error(`it was redirected to ${url.protocol}//${url.host}, which is not https`)
  if (url.username || url.password) throw new Error('it was redirected to a URL that holds credentials')
  const becomesGet = status === 303 ? request.method !== 'HEAD' : status < 303 && request.method === 'POST'
  const stays = ([name]: [string, string]): boolean =>
    name === 'content-type' ? !becomesGet : name === 'accept' || url.origin === request.url.origin
  const headers = new Map([...request.headers].filter(stays))
  return becomesGet ? { url, method: 'GET', headers, body: undefined } : { ...request, url, headers }
}

export async function follow(first: ApiRequest, limit: number, signal: AbortSignal): Promise<Response> {
  for (let request = first, redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const { url, method, headers, body = null } = request
    const init = { method, headers: [...headers], body, redirect: 'manual', signal } satisfies RequestInit
    // A program may be able to choose where an API redirects.
    const response = await (url.origin === first.url.origin
      ? fetch(url, init)
      : fetchPublic(new Request(url, init), limit, signal))
    const location = response.headers.get('location')
    if (!REDIRECTS.has(response.status) || location === null) return response
    await response.body?.cancel()
    request = redirected(request, response.status, location, first.url)
  }
  throw new Error(`it was redirected more than ${MAX_REDIRECTS} times`)
}
