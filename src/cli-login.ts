// `isolet login`: signs in to remote MCP servers by OAuth's authorization code flow, which the SDK's `auth` carries out.
import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { parseArgs } from 'node:util'
import { auth, computeScopeUnion, type OAuthClientProvider } from '@modelcontextprotocol/client'
import { readConfig, type Server } from './cli-mcp-config.ts'
import type { OAuthSettings } from './cli-mcp-entry.ts'
import { filesOf, oauthFetch, type SignIn, withLock } from './cli-mcp-oauth.ts'
import { connect, messageOf } from './cli-mcp-upstream.ts'

export const HELP = `Usage: isolet login CONFIG [SERVER]

Signs in by OAuth to each remote server of an MCP config file that asks for it, or afresh to the one named. It prints
an address to open in a browser on this machine. The tokens are kept in ~/.isolet/oauth, where isolet mcp finds and
refreshes them.`

const ANSWER_TIMEOUT_MS = 600_000

/** Listens on loopback for the browser's return. Any web page can send there, so only the right `state` counts. */
async function listenForCode(address: URL, state: string) {
  const { promise: answer, resolve, reject } = Promise.withResolvers<Record<string, string>>()
  const server = createServer((request, response) => {
    const query = Object.fromEntries(URL.parse(request.url ?? '', address.href)?.searchParams ?? [])
    response.setHeader('content-type', 'text/plain; charset=utf-8')
    if (query.state !== state) response.writeHead(400).end('This is not the sign-in that isolet waits for.')
    else response.end('You can close this page, and go back to the terminal.', () => resolve(query))
  })
  await once(server.listen(Number(address.port || 80), address.hostname === '[::1]' ? '::1' : '127.0.0.1'), 'listening')
  const redirectUrl = new URL(address)
  redirectUrl.port = String((server.address() as AddressInfo).port)
  const timer = setTimeout(reject, ANSWER_TIMEOUT_MS, new Error('The browser did not come back in ten minutes.'))
  server.once('close', () => clearTimeout(timer))
  return { redirectUrl: redirectUrl.href, answer, close: () => server.close().closeAllConnections() }
}

/**
 * Metadata must name the issuer that it was fetched from. This replaces the SDK's check, which also refuses a server of
 * 2025-03-26: that revision names no issuer, and has the metadata at the root whatever the issuer's path.
 */
function checkIssuer(discovery: SignIn['discovery']): void {
  const { authorizationServerUrl, authorizationServerMetadata, resourceMetadata } = discovery
  const { issuer = authorizationServerUrl } = authorizationServerMetadata ?? {}
  const identity = (url: string): unknown => (resourceMetadata ? url.replace(/\/$/, '') : URL.parse(url)?.origin)
  if (identity(issuer) !== identity(authorizationServerUrl))
    throw new Error(`Its authorization server ${authorizationServerUrl} claims to be ${JSON.stringify(issuer)}.`)
}

async function signIn(server: Server, serverUrl: URL, settings: OAuthSettings): Promise<void> {
  const files = filesOf(server, serverUrl)
  const [earlier, challenge] = [files.signIn.read(), files.challenge.read()]
  const scope = challenge?.isStepUp
    ? computeScopeUnion(settings.scope, earlier?.scope, challenge.scope)
    : (settings.scope ?? computeScopeUnion(earlier?.scope, challenge?.scope))
  const metadataUrl = challenge?.resourceMetadataUrl ?? earlier?.discovery?.resourceMetadataUrl
  const options = {
    serverUrl,
    fetchFn: oauthFetch,
    skipIssuerMetadataValidation: true,
    ...(scope && { scope }),
    ...(metadataUrl && { resourceMetadataUrl: new URL(metadataUrl) }),
  }
  const state = crypto.randomUUID()
  const { redirectUrl, answer, close } = await listenForCode(settings.redirectUrl, state)
  const { clientId: client_id, clientSecret: client_secret } = settings
  // The SDK gives a client's secret only to the issuer that it is stamped with.
  const issuer = earlier?.client?.client_id === client_id && earlier?.client?.issuer
  // Nothing is stored until the end, so a login that fails leaves the earlier one as it was.
  const draft: Partial<SignIn> = client_id ? { client: { client_id, client_secret, ...(issuer && { issuer }) } } : {}
  const proof = { verifier: '' }
  const provider: OAuthClientProvider = {
    redirectUrl,
    clientMetadata: {
      client_name: 'isolet',
      redirect_uris: [redirectUrl],
      grant_types: ['authorization_code', 'refresh_token'],
      response_types: ['code'],
      token_endpoint_auth_method: 'none',
    },
    sdkLogger: {},
    state: () => state,
    tokens: () => undefined,
    saveTokens: (tokens) => void Object.assign(draft, { tokens, savedAt: Date.now() }),
    clientInformation: () => draft.client,
    saveClientInformation: (client) => void Object.assign(draft, { client }),
    discoveryState: () => draft.discovery,
    saveDiscoveryState(discovery) {
      const metadata = discovery.authorizationServerMetadata
      if (!metadata && !challenge && !earlier)
        throw new Error('It does not ask for a sign-in, or say where to make one.')
      if (metadata && !metadata.registration_endpoint && !client_id)
        throw new Error(
          `It registers no clients itself. Register one, and give its entry "oauth": { "clientId", "clientSecret", "redirectUri" }.`,
        )
      checkIssuer(discovery)
      draft.discovery = discovery
    },
    codeVerifier: () => proof.verifier,
    saveCodeVerifier: (verifier) => void Object.assign(proof, { verifier }),
    redirectToAuthorization(url) {
      if (!/^https?:$/.test(url.protocol))
        throw new Error(`Its sign-in address starts with ${url.protocol}, and is no web page.`)
      draft.scope = url.searchParams.get('scope') ?? undefined
      console.log(`To sign in to ${server.key}, open:\n${url}`)
    },
  }
  try {
    await auth(provider, options)
    const { code: authorizationCode, iss, error, error_description: reason = error ?? null } = await answer
    if (!authorizationCode) throw new Error(`The sign-in was refused: ${JSON.stringify(reason)}.`)
    await auth(provider, { ...options, authorizationCode, ...(iss && { iss }) })
  } finally {
    close()
  }
  await withLock(files.signIn.path, () => files.signIn.write(draft as SignIn))
  files.challenge.remove()
}

/** Resolves to what to report. */
async function logIn(server: Server, isNamed: boolean, version: string): Promise<string> {
  const { source } = server
  function skip(reason: string): string {
    if (isNamed) throw new Error(reason)
    return `Skipped. ${reason}`
  }
  // A terminal often lacks the variables that a client gives the gateway.
  if (source.kind === 'invalid') return skip(source.reason)
  if (source.kind !== 'url') return skip('It is no remote MCP server.')
  if (!source.oauth) return skip('Its entry has an Authorization header, or turns oauth off.')
  const files = filesOf(server, source.url)
  // A refusal leaves its challenge in a file.
  const tryServer = (): Promise<void> => connect({ server, source, version }).then(({ close }) => close())
  const firstTry = tryServer()
  await firstTry.catch(() => {})
  await (isNamed || files.challenge.read() ? signIn(server, source.url, source.oauth).then(tryServer) : firstTry)
  return files.signIn.read() ? 'Signed in.' : 'It does not ask for a sign-in.'
}

export async function main(args: string[], log: (line: string) => void, version: string): Promise<void> {
  const [path, name, ...others] = parseArgs({ args, allowPositionals: true }).positionals
  if (!path || others.length > 0) throw new Error(`Name one config file, and at most one of its servers.\n\n${HELP}`)
  const servers = readConfig(path, log)
  const named = servers.find((each) => each.key === name) ?? servers.find((each) => each.name === name)
  if (name !== undefined && !named)
    throw new Error(`${path} has no enabled server "${name}". It has ${servers.map(({ key }) => key).join(', ')}.`)
  for (const server of named ? [named] : servers) {
    await logIn(server, server === named, version).then(server.log, (error) => {
      server.log(`Could not sign in. ${messageOf(error)}`)
      process.exitCode = 1
    })
  }
  process.exit()
}
