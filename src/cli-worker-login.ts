// From `--nats` and `--creds` to what the NATS client takes, which reads neither a login nor `tls://` from a URL.
import { readFileSync } from 'node:fs'
import { type ConnectionOptions, credsAuthenticator } from '@nats-io/transport-node'

export interface Login {
  options: ConnectionOptions
  /** The user's name as one word of a subject. */
  user: string
  /** The servers, without secrets. */
  where: string
}

function readServer(text: string): URL {
  const url = URL.parse(text.includes('://') ? text : `nats://${text}`)
  // The text is not repeated, since it may hold a password.
  if (!url?.hostname || !['nats:', 'tls:'].includes(url.protocol) || !URL.canParse(`http://${url.host}`))
    throw new Error('--nats must be nats://HOST:PORT or tls://HOST:PORT, or several of those joined by commas.')
  return url
}

function readUserInfo({ username, password }: URL): ConnectionOptions {
  try {
    const [user, pass] = [decodeURIComponent(username), decodeURIComponent(password)]
    return pass ? { user, pass } : user ? { token: user } : {}
  } catch {
    throw new Error('The login in --nats is not percent-encoded; write % as %25.')
  }
}

function readCreds(file: string): { options: ConnectionOptions; name: unknown } {
  try {
    // The client wants each line, the last one too, to end in a bare line feed.
    const lines = new TextDecoder().decode(readFileSync(file)).split(/[\r\n]+/)
    const authenticator = credsAuthenticator(Buffer.from(lines.map((line) => `${line.trim()}\n`).join('')))
    const { jwt } = authenticator('') as { jwt: string }
    const { name } = JSON.parse(Buffer.from(jwt.split('.')[1] ?? '', 'base64url').toString())
    return { options: { authenticator }, name }
  } catch (error) {
    const { syscall, message } = error as NodeJS.ErrnoException
    const cause = syscall ? message : "it must be UTF-8 text with a user's JWT and seed, as nsc writes it"
    throw new Error(`Could not read the credentials in ${file}: ${cause}.`)
  }
}

export function readLogin(nats: string, credsFile: string | undefined): Login {
  const urls = nats.split(',').map((text) => readServer(text.trim()))
  const logins = urls.filter(({ username, password }) => username || password).map(readUserInfo)
  const [login] = logins
  if (new Set(logins.map((each) => JSON.stringify(each))).size > 1)
    throw new Error('The servers in --nats have different logins, and a connection has only one.')
  if (login && credsFile !== undefined) throw new Error('Give a login in --nats or with --creds, not both.')
  const creds = credsFile === undefined ? undefined : readCreds(credsFile)
  const servers = urls.map(({ host }) => host)
  const tls = urls.some(({ protocol }) => protocol === 'tls:') && { tls: {} }
  const name = String(login?.user || creds?.name || 'anonymous')
  return {
    options: { servers, ...tls, ...login, ...creds?.options },
    user: name.replace(/[^\w-]/g, '_').slice(0, 100),
    where: servers.join(', '),
  }
}
