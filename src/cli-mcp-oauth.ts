// A remote server's OAuth tokens: where `isolet login` keeps them, and how the gateway sends and refreshes them.
import { createHash } from 'node:crypto'
import { mkdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  computeScopeUnion,
  extractWWWAuthenticateParams,
  type FetchLike,
  type OAuthClientInformationMixed,
  type OAuthDiscoveryState,
  OAuthError,
  type OAuthTokens,
  refreshAuthorization,
} from '@modelcontextprotocol/client'
import type { Server } from './cli-mcp-config.ts'
import { boundedFetch } from './mcp-limits.ts'
import { isRecord } from './options-rules.ts'
import { orElse } from './shared-errors.ts'

export interface SignIn {
  /** The authorization server that issued the tokens. A refresh goes there, whatever the MCP server says later. */
  discovery: OAuthDiscoveryState
  client: OAuthClientInformationMixed & { issuer?: string }
  /** What was asked for. */
  scope?: string | undefined
  tokens: OAuthTokens
  savedAt: number
}

/** What the server last refused a request for, which the next login asks for. */
interface Challenge {
  scope?: string | undefined
  resourceMetadataUrl?: string | undefined
  /** It took the token, but wants more scopes. */
  isStepUp: boolean
}

const REQUEST_TIMEOUT_MS = 15_000
/** A lock that is this old was left by a process that died. */
const STALE_LOCK_MS = 2 * REQUEST_TIMEOUT_MS
/** The part of a token's life after which it is refreshed. */
const REFRESH_AFTER = 0.9
/** A shorter text turns up in answers by chance. */
const SHORTEST_TOKEN = 8

function storedFile<Value>(path: string) {
  /** Missing or damaged, it is put right by signing in. */
  const read = (): Value | undefined => orElse(() => JSON.parse(readFileSync(path, 'utf8')), undefined)

  /** Other gateways read it at any moment, so it is replaced whole. */
  function write(value: Value): void {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
    const draft = `${path}.${crypto.randomUUID()}`
    writeFileSync(draft, JSON.stringify(value), { mode: 0o600 })
    renameSync(draft, path)
  }

  return { path, read, write, remove: () => rmSync(path, { force: true }) }
}

/** The URL is in the files' names, so an entry that is pointed elsewhere has no tokens. */
export function filesOf({ key }: Server, url: URL) {
  const hash = createHash('sha256').update(`${key} ${url}`).digest('hex').slice(0, 32)
  const stem = join(homedir(), '.isolet', 'oauth', hash)
  return { signIn: storedFile<SignIn>(`${stem}.json`), challenge: storedFile<Challenge>(`${stem}.challenge.json`) }
}

/** A refresh token may be good for one use only, and each of a user's MCP clients runs a gateway of its own. */
export async function withLock<Value>(file: string, work: () => Value | Promise<Value>): Promise<Value> {
  const lock = `${file}.lock`
  const unlock = (): void => rmSync(lock, { recursive: true, force: true })
  // With `recursive`, it returns a path only to the caller that made the folder.
  while (!mkdirSync(lock, { recursive: true, mode: 0o700 })) {
    const since = statSync(lock, { throwIfNoEntry: false })?.mtimeMs
    if (since && Date.now() - since > STALE_LOCK_MS) unlock()
    await sleep(50)
  }
  return Promise.try(work).finally(unlock)
}

/** For requests to an authorization server. Many send `null` for a field that they lack, which the SDK refuses. */
export const oauthFetch: FetchLike = async (url, init) => {
  const response = await boundedFetch(url, { ...init, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) })
  const text = await response.clone().text()
  const value = orElse(() => JSON.parse(text, (_, each) => each ?? undefined), undefined)
  return value === undefined ? response : Response.json(value, response)
}

/** Throws for an answer that says nothing about the refresh token. */
const refreshFetch: FetchLike = async (url, init) => {
  const response = await oauthFetch(url, init)
  if (response.status >= 500 || response.status === 429) throw new Error(`It answered HTTP ${response.status}.`)
  return response
}

const isDue = ({ tokens, savedAt }: SignIn): boolean =>
  Date.now() > savedAt + (tokens.expires_in || Infinity) * 1000 * REFRESH_AFTER

/** A `fetch` for one server that sends its token, and a function that takes tokens out of what the server sends. */
export function withSignIn(server: Server, serverUrl: URL) {
  const files = filesOf(server, serverUrl)
  const secrets = new Set<string>()
  let refreshing: Promise<SignIn | undefined> | undefined

  /** Read for each request, since a login or another gateway may have replaced it. */
  function load(): SignIn | undefined {
    const stored = files.signIn.read()
    if (!isRecord(stored?.tokens)) return undefined
    for (const secret of [stored.tokens.access_token, stored.tokens.refresh_token, stored.client.client_secret]) {
      if (secret) server.addSecret('token', secret)
      if (secret && secret.length >= SHORTEST_TOKEN) secrets.add(secret)
    }
    return stored
  }

  /** Resolves to `undefined` if only a new sign-in will do. */
  async function exchange(stale: SignIn): Promise<SignIn | undefined> {
    const stored = load()
    if (stored?.savedAt !== stale.savedAt) return stored
    const { discovery, client, tokens } = stored
    const { refresh_token: refreshToken, ...rest } = tokens
    if (!refreshToken) return undefined
    try {
      const fresh = await refreshAuthorization(discovery.authorizationServerUrl, {
        ...(discovery.authorizationServerMetadata && { metadata: discovery.authorizationServerMetadata }),
        ...(discovery.resourceMetadata && { resource: discovery.resourceMetadata.resource }),
        clientInformation: client,
        refreshToken,
        fetchFn: refreshFetch,
      })
      files.signIn.write({ ...stored, tokens: fresh, savedAt: Date.now() })
      return load()
    } catch (error) {
      if (!(error instanceof OAuthError) || error.code === 'temporarily_unavailable') {
        const message = `Its authorization server did not refresh the token, and will be asked again. ${(error as Error).message}`
        throw Object.assign(new Error(message), { name: 'OAuthRefreshError' })
      }
      if (error.code === 'invalid_grant') files.signIn.write({ ...stored, tokens: rest })
      return undefined
    }
  }

  const refresh = (stale: SignIn): Promise<SignIn | undefined> =>
    (refreshing ??= withLock(files.signIn.path, () => exchange(stale)).finally(() => (refreshing = undefined)))

  function noteChallenge(response: Response): void {
    const { error, scope, resourceMetadataUrl } = extractWWWAuthenticateParams(response)
    const isStepUp = response.status === 403 && error === 'insufficient_scope'
    if (response.status !== 401 && !isStepUp) return
    try {
      const earlier = isStepUp ? files.challenge.read()?.scope : undefined
      const wanted = computeScopeUnion(earlier, scope)
      files.challenge.write({ scope: wanted, resourceMetadataUrl: resourceMetadataUrl?.href, isStepUp })
    } catch (failure) {
      server.log(`Could not note what it needs for a sign-in: ${(failure as Error).message}`)
    }
  }

  async function authorizedFetch(url: string | URL, init?: RequestInit): Promise<Response> {
    if (new URL(url).origin !== serverUrl.origin) return boundedFetch(url, init)
    function sendWith(signIn: SignIn | undefined): Promise<Response> {
      const headers = new Headers(init?.headers)
      if (signIn) headers.set('authorization', `Bearer ${signIn.tokens.access_token}`)
      return boundedFetch(url, { ...init, headers })
    }
    let signIn = load()
    // If this fails, the old token may still be good.
    if (signIn && isDue(signIn)) signIn = (await refresh(signIn).catch(() => undefined)) ?? signIn
    let response = await sendWith(signIn)
    const renewed = response.status === 401 && signIn && (await refresh(signIn))
    if (renewed) {
      await response.body?.cancel()
      response = await sendWith(renewed)
    }
    noteChallenge(response)
    return response
  }

  function hideTokens<Message>(message: Message): Message {
    const text = secrets.size > 0 ? JSON.stringify(message) : ''
    const hidden = [...secrets].reduce((rest, secret) => rest.replaceAll(secret, '[hidden]'), text)
    return hidden === text ? message : JSON.parse(hidden)
  }

  return { fetch: authorizedFetch, hideTokens }
}
