/**
 * A store in a SQLite file, for the processes of one machine.
 *
 * @module isolet/sqlite
 */
import { closeSync, existsSync, openSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import type { DatabaseSync } from 'node:sqlite'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import type { Store } from './index.ts'
import { createSweeper, storeOver } from './store-sql.ts'

/** How long a call waits for another connection's lock, in ms. */
const LOCK_TIMEOUT = 30_000
/** How long a sweep goes on to further ids, in ms, since it holds the thread and the write lock. */
const SWEEP_BUDGET = 10
const IN_MEMORY = ':memory:'
const SQLITE_BUSY = 5

// A stored format, which later releases must open. The count and the expiry stand apart from the entries, so that an
// append writes two rows however long the list is. Entries keep a rowid, or each lookup would compare whole entries.
const LAYOUT = `
  CREATE TABLE IF NOT EXISTS isolet_journals (
    id_hash BLOB PRIMARY KEY,
    entry_count INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX IF NOT EXISTS isolet_journals_expiry ON isolet_journals (expires_at);
  CREATE TABLE IF NOT EXISTS isolet_journals_entries (
    id_hash BLOB NOT NULL,
    entry_index INTEGER NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (id_hash, entry_index)
  ) STRICT`

// These last for the connection alone. EXTRA makes a commit durable in every journal mode, and on macOS only
// fullfsync reaches the disk. Without a size limit, the log stays as large as the largest entry ever written.
const SETTINGS = 'PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216'

function transaction<Result>(db: DatabaseSync, mode: 'DEFERRED' | 'IMMEDIATE', work: () => Result): Result {
  db.exec(`BEGIN ${mode}`)
  try {
    const result = work()
    db.exec('COMMIT')
    return result
  } finally {
    if (db.isTransaction) db.exec('ROLLBACK')
  }
}

/** The store's operations on one connection. Each is whole or leaves nothing, so a locked one can be tried again. */
function prepareOperations(db: DatabaseSync) {
  const selectEntries = db.prepare(`
    SELECT entry FROM isolet_journals JOIN isolet_journals_entries USING (id_hash)
    WHERE id_hash = ? AND expires_at > ? ORDER BY entry_index`)
  const selectCount = db.prepare('SELECT entry_count FROM isolet_journals WHERE id_hash = ? AND expires_at > ?')
  const selectExpired = db.prepare('SELECT id_hash FROM isolet_journals WHERE expires_at <= ? LIMIT 1')
  const putJournal = db.prepare('REPLACE INTO isolet_journals (id_hash, entry_count, expires_at) VALUES (?, ?, ?)')
  // An empty array may be bound as NULL.
  const insertEntry = db.prepare(
    "INSERT INTO isolet_journals_entries (id_hash, entry_index, entry) VALUES (?, ?, coalesce(?, x''))",
  )
  const deleteJournal = db.prepare('DELETE FROM isolet_journals WHERE id_hash = ?')
  const deleteEntries = db.prepare('DELETE FROM isolet_journals_entries WHERE id_hash = ?')

  const findExpired = () => selectExpired.get(Date.now())?.id_hash as Uint8Array | undefined
  function forget(key: Uint8Array): void {
    deleteEntries.run(key)
    deleteJournal.run(key)
  }

  return {
    read: (key: Uint8Array) => selectEntries.all(key, Date.now()).map(({ entry }) => entry as Uint8Array),
    append: (key: Uint8Array, at: number, entry: Uint8Array, expiresAt: number) =>
      transaction(db, 'IMMEDIATE', () => {
        if ((selectCount.get(key, Date.now())?.entry_count ?? 0) !== at) return false
        if (at === 0) deleteEntries.run(key)
        putJournal.run(key, at + 1, expiresAt)
        insertEntry.run(key, at, entry)
        return true
      }),
    delete: (key: Uint8Array) => transaction(db, 'IMMEDIATE', () => forget(key)),
    /** Whether it left something behind. It looks first, so that an idle sweep takes no write lock. */
    sweep: () =>
      findExpired() !== undefined &&
      transaction(db, 'IMMEDIATE', () => {
        const end = performance.now() + SWEEP_BUDGET
        for (let key = findExpired(); key; key = findExpired()) {
          forget(key)
          if (performance.now() > end) return true
        }
        return false
      }),
  }
}
type Operations = ReturnType<typeof prepareOperations>

function ensureFile(file: string): void {
  const found = statSync(file, { throwIfNoEntry: false })
  if (found?.isDirectory()) throw new Error('it is a folder, not a file')
  // Closing a descriptor drops every lock that this process has on the file, so one that exists is not opened.
  if (found) return
  if (!existsSync(dirname(file))) throw new Error(`the folder ${dirname(file)} does not exist`)
  // SQLite would let everyone read it. The files that it keeps beside this one take the same mode.
  closeSync(openSync(file, 'a', 0o600))
}

function connect(file: string): Operations {
  // Not an import, so that a runtime without it gets as far as this sentence.
  const sqlite = process.getBuiltinModule?.('node:sqlite')
  if (!sqlite) throw new Error('this runtime has no node:sqlite, which Node 24 and later have')
  if (file !== IN_MEMORY) ensureFile(file)
  const db = new sqlite.DatabaseSync(file)
  try {
    db.exec(SETTINGS)
    // The journal mode stays with the file, so an application's own database keeps the one it has.
    if (db.prepare('PRAGMA page_count').get()?.page_count === 0) db.exec('PRAGMA journal_mode = WAL')
    // Preparing inside the transaction undoes it if a table of the same name has other columns.
    return transaction(db, 'DEFERRED', () => {
      db.exec(LAYOUT)
      return prepareOperations(db)
    })
  } catch (error) {
    db.close()
    throw error
  }
}

/** The low byte of SQLite's code is its kind. */
const isLocked = (error: unknown): boolean => (((error as { errcode?: number }).errcode ?? 0) & 0xff) === SQLITE_BUSY

function locate(path: string | URL): string {
  if (path instanceof URL) return fileURLToPath(path)
  if (typeof path !== 'string' || path === '') {
    throw new TypeError("sqliteStore needs the path of a database file, such as 'runs.db'.")
  }
  // Resolved now, since the working directory may change before the first use.
  return path === IN_MEMORY ? path : resolve(path)
}

/**
 * A store in the SQLite file at `path`, which the processes of one machine may share, and which may hold your own
 * tables too. An append is on the disk when it resolves.
 *
 * The first call makes the tables `isolet_journals` and `isolet_journals_entries`, and the file if there is none:
 * readable by its owner alone, and in WAL mode. An existing database keeps its permissions and its journal mode. A call
 * waits up to 30 s for another connection's lock, without blocking the thread. Calls also sweep what has expired.
 *
 * @param path - A file in a folder that exists, on a local disk. `':memory:'` keeps nothing beyond this store.
 *
 * @example
 * ```ts
 * import { createSandbox } from 'isolet'
 * import { sqliteStore } from 'isolet/sqlite'
 *
 * const sandbox = createSandbox({ store: sqliteStore('runs.db') })
 * await sandbox.close()
 * ```
 */
export function sqliteStore(path: string | URL): Store {
  const file = locate(path)
  // biome-ignore lint/complexity/noArguments: a rest parameter would show in the signature
  if (arguments[1] !== undefined) throw new TypeError('sqliteStore takes a path and no options.')
  let operations: Operations | undefined
  let queue: Promise<unknown> = Promise.resolve()
  let succeededAt = 0
  const sweepIfDue = createSweeper(async () => operations?.sweep(), isLocked)

  // SQLite's own wait would block the thread, and for good if the lock is this process's, held across an `await`.
  async function whenUnlocked<Result>(work: (operations: Operations) => Result, calledAt: number): Promise<Result> {
    // Each commit blocks on the disk, so timers and sockets get a turn between two of them.
    await nextTurn()
    for (;;) {
      try {
        operations ??= connect(file)
        const result = work(operations)
        succeededAt = performance.now()
        void sweepIfDue()
        return result
      } catch (cause) {
        if (!isLocked(cause) || performance.now() > Math.max(calledAt, succeededAt) + LOCK_TIMEOUT) {
          throw new Error(`The SQLite store could not use ${file}: ${(cause as Error).message}.`, { cause })
        }
      }
      // At random, so that processes which collided do not collide again.
      await sleep(1 + Math.random() * 10)
    }
  }

  /** One call at a time, so that only one polls for a lock. */
  function enqueue<Result>(work: (operations: Operations) => Result): Promise<Result> {
    const calledAt = performance.now()
    const result = queue.then(() => whenUnlocked(work, calledAt))
    const ignore = (): void => {}
    queue = result.then(ignore, ignore)
    return result
  }

  return storeOver({
    read: (key) => enqueue(({ read }) => read(key)),
    append: (...args) => enqueue(({ append }) => append(...args)),
    delete: (key) => enqueue((operations) => operations.delete(key)),
  })
}
