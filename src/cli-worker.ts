// `isolet worker`: lends this machine's workers over NATS until it is told to stop. Each goes to one sandbox, and its
// bytes are relayed unread.
import { readFileSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { parseArgs } from 'node:util'
import { connect, credsAuthenticator, type Msg, type NatsConnection } from '@nats-io/transport-node'
import { createSandbox } from './index.ts'
import { startProcess } from './link-process.ts'
import { blameless, type Channel, createChannel, packFields, readFields, readOpening } from './nats-channel.ts'
import { DEFAULT_SUBJECT, isWord, subjectsUnder, VERSION } from './nats-wire.ts'

/** Beats of silence after which a caller counts as gone: long, since its event loop may stall. */
const MAX_SILENT_BEATS = 30
/** Beats of silence from the caller after which its pings cannot be reaching the worker. */
const UNREACHED_BEATS = 2
/** The first offer is taken, so a fuller lender makes its own later, by up to this much. */
const OFFER_DELAY_MS = 20
/** In MB. */
const MEMORY_LIMITS = { least: 8, most: 1024 * 1024 }
const RECONNECTION = { maxReconnectAttempts: -1, reconnectTimeWait: 500, pingInterval: 5000 }
/** How long runs get to finish after a signal. Docker waits ten seconds before it kills. */
const GRACE_MS = 8000
/** How long the last messages get to leave. */
const FLUSH_MS = 1000
/** A signal to a whole group can arrive twice, since a parent such as npm passes its own on. */
const REPEATED_SIGNAL_MS = 250

export const HELP = `Usage: isolet worker --nats URL [--creds FILE] [--subject NAME] [--workers N]

Lends this machine's workers to sandboxes that have remote: natsWorkers(connection).

  --nats URL      nats://HOST:PORT or tls://HOST:PORT, with USER:PASSWORD@ or TOKEN@ if need be.
                  Join several with commas
  --creds FILE    A NATS credentials file
  --subject NAME  The subject that the sandboxes were given. Default: ${DEFAULT_SUBJECT}
  --workers N     The most workers to lend at once. Default: the number of cores, and at least 4

On SIGTERM or SIGINT it stops lending, gives runs ${GRACE_MS / 1000} s to finish, and lets the rest move to other lenders.
A second signal moves them at once.`

function readServer(text: string): URL {
  const url = URL.parse(text.includes('://') ? text : `nats://${text}`)
  // The text is not repeated, since it may hold a password.
  if (!url?.hostname || !['nats:', 'tls:'].includes(url.protocol) || !URL.canParse(`http://${url.host}`))
    throw new Error('--nats must be nats://HOST:PORT or tls://HOST:PORT, or several of those joined by commas.')
  return url
}

function readUserInfo({ username, password }: URL): { user?: string; pass?: string; token?: string } {
  try {
    const [user, pass] = [decodeURIComponent(username), decodeURIComponent(password)]
    return pass ? { user, pass } : user ? { token: user } : {}
  } catch {
    throw new Error('The login in --nats is not percent-encoded; write % as %25.')
  }
}

function readCreds(file: string) {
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

/**
 * The NATS client reads neither a login nor `tls://` from a URL. `where` has no secrets, and `user` is one word, by
 * which the broker's permissions tell this lender's subjects from others'.
 */
function readLogin(nats: string, credsFile: string | undefined) {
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
  const user = name.replace(/[^\w-]/g, '_').slice(0, 100)
  return { options: { servers, ...tls, ...login, ...creds?.options }, user, where: servers.join(', ') }
}

function readArguments(args: string[]) {
  const text = { type: 'string' } as const
  const { values } = parseArgs({ args, options: { nats: text, creds: text, subject: text, workers: text } })
  const { nats, creds, subject, workers = String(Math.max(4, availableParallelism())) } = values
  if (nats === undefined) throw new Error(`The option --nats is required.\n\n${HELP}`)
  if (!/^[1-9]\d{0,5}$/.test(workers))
    throw new Error(`--workers must be a whole number from 1 to 999999, but got ${JSON.stringify(workers)}.`)
  return { subjects: subjectsUnder(subject), capacity: Number(workers), ...readLogin(nats, creds) }
}

type Settings = ReturnType<typeof readArguments>

/** A machine that cannot run a worker says so here, and not to each caller. */
async function tryWorker(): Promise<void> {
  const sandbox = createSandbox({ workers: 1 })
  await sandbox.ready().finally(sandbox.close)
}

/** `onSuspectStart` hears that a worker may have failed to start. */
function lendWorkers(connection: NatsConnection, { subjects, user, capacity }: Settings, onSuspectStart: () => void) {
  const lender = `${user}.${crypto.randomUUID().slice(0, 18)}`
  const loans = new Map<string, Channel>()
  const exits = new Set<Promise<void>>()
  let leaving = false

  const hasRoom = (): boolean => !leaving && loans.size < capacity
  const channelOptions = (loan: string) => ({
    connection,
    inbound: subjects.toLender(loan, lender),
    outbound: subjects.toCaller(loan, lender),
    peer: 'its caller',
    maxSilentBeats: MAX_SILENT_BEATS,
  })

  function lend(loan: string, memoryLimit: number): void {
    const { promise: exit, resolve } = Promise.withResolvers<void>()
    const released = blameless('it was released')
    let writes = 0
    const { pid, input, output, kill, weighSilence } = startProcess(undefined, memoryLimit, (loss) => {
      // A worker that cannot start writes at most one message, with the reason.
      if (writes <= 1 && loss !== released) onSuspectStart()
      channel.finish(loss)
      exits.delete(exit)
      resolve()
    })
    const channel = createChannel({
      ...channelOptions(loan),
      report: (silentBeats) => ({ pid, leaving, weight: silentBeats > UNREACHED_BEATS ? 0 : weighSilence() }),
      onData: (bytes, onTaken) => input?.write(bytes, onTaken),
      onEnd({ cause }) {
        loans.delete(loan)
        kill(cause === 'unusable' ? blameless('its caller could not use it') : released)
        output?.unpipe().resume()
      },
    })
    output?.on('data', () => writes++).pipe(channel.outgoing, { end: false })
    exits.add(exit)
    loans.set(loan, channel)
    channel.beat()
  }

  function onOpening(loan: string, memoryLimit: unknown): void {
    const limit = Number.isInteger(memoryLimit) ? Number(memoryLimit) : 0
    const decline: Channel['close'] = (loss) => createChannel(channelOptions(loan)).close(loss)
    if (limit < MEMORY_LIMITS.least || limit > MEMORY_LIMITS.most) decline(blameless('its memoryLimit was bad'))
    else if (hasRoom()) lend(loan, limit)
    else decline({ reason: 'its lender was full', cause: 'scarce' })
  }

  function onLoanMessage({ subject, data }: Msg): void {
    const loan = subject.split('.').at(-1)
    if (!isWord(loan)) return
    const opening = !loans.has(loan) && readOpening(data)
    if (opening) onOpening(loan, opening.memoryLimit)
    // What follows the end of a loan needs no answer. If the caller missed that end, the silence tells it.
    else loans.get(loan)?.receive(data)
  }

  function offer(loan: string): void {
    const { inbound, outbound } = channelOptions(loan)
    if (leaving || connection.isClosed()) return
    connection.publish(outbound, packFields({ version: VERSION, hasRoom: hasRoom() }), { reply: inbound })
  }

  function onAsk({ data }: Msg): void {
    const { loan } = readFields(data)
    if (isWord(loan)) setTimeout(offer, (OFFER_DELAY_MS * (loans.size + Math.random())) / (capacity + 1), loan).unref()
  }

  // The subscriptions' own errors are all refusals, which the connection's status reports.
  const listen = (subject: string, onMessage: (message: Msg) => void) =>
    connection.subscribe(subject, { callback: (error, message) => void (error || onMessage(message)) })
  listen(subjects.toLender('*', lender), onLoanMessage)
  const asks = listen(subjects.ask, onAsk)

  return {
    /** Stops lending and asks callers to give their workers back. Resolves when the last process is gone. */
    async leave() {
      leaving = true
      asks.unsubscribe()
      for (const channel of loans.values()) channel.beat()
      await Promise.all(exits)
    },
    /** Takes all workers back now, so that their runs move. */
    recall(reason = 'its lender was stopped') {
      for (const channel of loans.values()) channel.close(blameless(reason))
    },
  }
}

export async function main(args: string[], log: (line: string) => void): Promise<void> {
  const settings = readArguments(args)
  const { subjects, capacity, options, user, where } = settings
  const connecting = connect({ name: 'isolet worker', ...RECONNECTION, ...options }).catch((error: Error) => {
    throw new Error(`Could not connect to NATS at ${where}: ${error.message}`)
  })
  const [connection] = await Promise.all([connecting, tryWorker()])

  const { promise: stopped, resolve: stop, reject: fail } = Promise.withResolvers<void>()
  function onCannotStart({ message }: Error): void {
    log(`It can no longer start a worker. ${message}`)
    process.exitCode = 1
    stop()
  }
  let trial: Promise<unknown> | undefined
  // A lender that cannot start workers has no loans, so it would answer first and keep callers from those that can.
  function onSuspectStart(): void {
    trial ??= tryWorker().then(() => (trial = undefined), onCannotStart)
  }
  const lender = lendWorkers(connection, settings, onSuspectStart)

  let signalled: number | undefined
  function onSignal(): void {
    signalled ??= performance.now()
    if (performance.now() - signalled > REPEATED_SIGNAL_MS) lender.recall()
    stop()
  }
  process.on('SIGTERM', onSignal).on('SIGINT', onSignal)

  async function followStatus(): Promise<void> {
    for await (const status of connection.status()) {
      if (status.type === 'disconnect') {
        lender.recall("its lender's connection to NATS broke")
        log('Lost the connection to NATS, and took the workers back. Trying again.')
      } else if (status.type === 'reconnect') log('Connected to NATS again.')
      else if (status.type === 'error' && status.error.name === 'PermissionViolationError')
        fail(new Error(`NATS does not let the user ${user} lend workers: ${status.error.message}`))
    }
    lender.recall()
    fail(new Error(`NATS closed the connection: ${(await connection.closed())?.message}`))
  }
  void followStatus()

  // After this round trip the broker has the subscriptions, or has refused them.
  await Promise.race([stopped, connection.flush().catch(() => {})])
  log(`Lending up to ${capacity} workers on the subject "${subjects.name}" at ${where}, as ${user}.`)
  await stopped

  log('Stopping: no more workers are lent.')
  const grace = setTimeout(lender.recall, GRACE_MS)
  await lender.leave()
  clearTimeout(grace)
  setTimeout(() => process.exit(), FLUSH_MS).unref()
  await connection.close()
}
