/**
 * A store in PostgreSQL, so that any replica can resume any run.
 *
 * @module isolet/postgres
 */
import { EventEmitter } from 'node:events'
import type { Store } from './index.ts'
import { createSweeper, storeOver } from './store-sql.ts'

const DEFAULT_TABLE = 'isolet_journals'
const ENTRIES_SUFFIX = '_entries'
/** PostgreSQL cuts a longer name short, which would make two names one. */
const MAX_NAME_BYTES = 63
/** The ids that one sweep removes, so that its locks are brief. */
const SWEEP_BATCH = 100
/** The advisory lock under which tables are made: "isolet" in ASCII. */
const CREATION_LOCK = 0x69736f6c6574
/** A serialization failure and a deadlock, which undo the statement. A stricter default isolation level brings them. */
const UNDONE = ['40001', '40P01']
const MAX_ATTEMPTS = 20
/** An undefined table, an undefined column, and a relation that is no table. */
const WRONG_LAYOUT = ['42P01', '42703', '42809']

/** The server's clock, so that replicas agree on what has expired, and one that runs fast sweeps nothing early. */
const NOW = 'floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint'
/** A tool starts on the strength of an append, so its commit waits for the disk even where others do not. */
const DURABLY = `CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

const quoteName = (name: string): string => `"${name.replaceAll('"', '""')}"`
/** The `E` form reads the same whatever `standard_conforming_strings` is. */
const quoteText = (text: string): string => `E'${text.replace(/['\\]/g, '$&$&')}'`
const codeOf = (error: unknown): string => String((error as { code?: unknown } | undefined)?.code)

/** The two tables that the options name, quoted for SQL. */
function readTables(options: { table?: string | undefined }): [journals: string, entries: string] {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new TypeError("The options of postgresStore must be an object, such as { table: 'runs' }.")
  }
  const { table = DEFAULT_TABLE, ...others } = options
  const [unknown] = Object.keys(others)
  if (unknown !== undefined) throw new TypeError(`Unknown option ${unknown}; postgresStore has only table.`)
  const refuse = (rule: string): never => {
    throw new TypeError(`The option table must ${rule}.`)
  }
  if (typeof table !== 'string') refuse('be a string')
  if (!/^[^.]+(?:\.[^.]+)?$/.test(table)) refuse(`be 'name' or 'schema.name', but got ${JSON.stringify(table)}`)
  if (table.includes('\0') || !table.isWellFormed()) refuse('have no NUL or lone surrogate, as no PostgreSQL name can')
  const entries = `${table}${ENTRIES_SUFFIX}`.split('.')
  if (entries.some((name) => Buffer.byteLength(name) > MAX_NAME_BYTES)) {
    const longest = MAX_NAME_BYTES - ENTRIES_SUFFIX.length
    refuse(`have at most ${longest} bytes in its name and ${MAX_NAME_BYTES} in its schema, or PostgreSQL would cut it`)
  }
  return [table.split('.').map(quoteName).join('.'), entries.map(quoteName).join('.')]
}

/** Each is one statement and leaves nothing on its connection, so any connection of any pool will do. */
function writeStatements(journals: string, entries: string) {
  // A stored format, which later releases must open. The count and the expiry stand apart from the entries, so that an
  // append writes two rows however long the list is, and every change to an id queues on its one row of `journals`.
  // The cascade sees an entry that was committed while its delete waited, which a second DELETE would miss.
  const layout = `BEGIN
    PERFORM pg_advisory_xact_lock(${CREATION_LOCK});
    BEGIN
      CREATE TABLE ${journals} (
        id_hash bytea PRIMARY KEY,
        entry_count bigint NOT NULL,
        expires_at bigint NOT NULL
      );
    EXCEPTION WHEN duplicate_table THEN RETURN;
    END;
    CREATE INDEX ON ${journals} (expires_at);
    CREATE TABLE ${entries} (
      id_hash bytea NOT NULL REFERENCES ${journals} ON DELETE CASCADE,
      entry_index bigint NOT NULL,
      entry bytea NOT NULL,
      PRIMARY KEY (id_hash, entry_index)
    );
  END`
  const appendAfter = (claim: string): string => `
    WITH claimed AS (${claim} RETURNING id_hash)
    INSERT INTO ${entries} (id_hash, entry_index, entry) SELECT id_hash, $2::bigint, $3::bytea FROM claimed
    RETURNING ${DURABLY}`
  const joined = `${journals} AS j JOIN ${entries} AS e USING (id_hash)`
  return {
    create: `DO ${quoteText(layout)}`,
    verify: `SELECT j.entry_count, j.expires_at, e.entry_index, e.entry FROM ${joined} LIMIT 0`,
    // As text, which no type parser of the application's changes. It is also a third shorter than bytea's hex.
    read: `
      SELECT encode(entry, 'base64') AS entry FROM ${joined}
      WHERE id_hash = $1 AND expires_at > ${NOW} ORDER BY entry_index`,
    appendFirst: appendAfter(`
      INSERT INTO ${journals} (id_hash, entry_count, expires_at) VALUES ($1, 1, $4) ON CONFLICT DO NOTHING`),
    appendNext: appendAfter(`
      UPDATE ${journals} SET entry_count = entry_count + 1, expires_at = $4
      WHERE id_hash = $1 AND entry_count = $2::bigint AND expires_at > ${NOW}`),
    delete: `DELETE FROM ${journals} WHERE id_hash = $1`,
    deleteIfExpired: `DELETE FROM ${journals} WHERE id_hash = $1 AND expires_at <= ${NOW}`,
    // The lock checks the expiry again on the newest row, and passes over one that an append holds.
    sweep: `
      DELETE FROM ${journals} WHERE id_hash = ANY (ARRAY(
        SELECT id_hash FROM ${journals} WHERE expires_at <= ${NOW}
        ORDER BY expires_at LIMIT ${SWEEP_BATCH} FOR UPDATE SKIP LOCKED
      )) RETURNING 1`,
  }
}

/**
 * A store in PostgreSQL, which any number of processes may share. An append is committed when it resolves.
 *
 * The first call makes two tables, `table` and `table` + `_entries`. Once they exist, a role needs only `SELECT`,
 * `INSERT`, `UPDATE` and `DELETE` on the first, and `SELECT` and `INSERT` on the second. Calls also sweep what
 * has expired, by the server's clock.
 *
 * @param pool - A `pg` pool, or anything with its `query`, also behind a transaction-mode pooler. It must reach the
 * primary, outside any transaction of yours. The store never ends it. If nothing listens for the pool's `error` events,
 * the store does, so that your process outlives a restart of the server.
 *
 * @example
 * ```ts
 * import { createSandbox } from 'isolet'
 * import { postgresStore } from 'isolet/postgres'
 * import pg from 'pg'
 *
 * const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL })
 * const sandbox = createSandbox({ store: postgresStore(pool, { table: 'agents.runs' }) })
 * await sandbox.close()
 * await pool.end()
 * ```
 */
export function postgresStore(
  pool: { query(text: string, values: unknown[]): PromiseLike<{ rows: unknown[] }> },
  options: {
    /**
     * `name`, found by the connection's `search_path`, or `schema.name`, in a schema that exists. Each part is taken as
     * written, case and quotes included, and has no dot. A name has at most 55 bytes. Default: `isolet_journals`.
     */
    table?: string | undefined
  } = {},
): Store {
  if (typeof pool?.query !== 'function') {
    throw new TypeError('postgresStore needs a pool with a query method, such as new pg.Pool({ connectionString }).')
  }
  const [journals, entries] = readTables(options)
  // A pool emits this when the server drops an idle connection, as in a restart. Unheard, it would end the process.
  if (pool instanceof EventEmitter && pool.listenerCount('error') === 0) pool.on('error', () => {})
  const sql = writeStatements(journals, entries)
  // A flag and not a shared promise, so that one query that hangs does not hold up every later call.
  let hasTables = false
  const sweepIfDue = createSweeper(async () => (await query(sql.sweep)).length === SWEEP_BATCH)

  async function query(text: string, ...values: unknown[]): Promise<unknown[]> {
    for (let attempt = 1; ; attempt++) {
      try {
        const rows = (await pool.query(text, values))?.rows
        if (!Array.isArray(rows)) throw new TypeError("the pool's query must resolve to { rows }, as pg's does")
        return rows
      } catch (error) {
        // After any other error the statement may have been committed, and a second try would report a false refusal.
        if (!UNDONE.includes(codeOf(error)) || attempt === MAX_ATTEMPTS) throw error
      }
    }
  }

  async function ensureTables(): Promise<void> {
    // Even CREATE TABLE IF NOT EXISTS needs the right to create.
    const found = await query('SELECT 1 WHERE to_regclass($1) IS NOT NULL', journals)
    if (found.length === 0) await query(sql.create)
    // The name may be that of one of the application's own tables, which a sweep must never touch.
    await query(sql.verify)
    hasTables = true
  }

  async function withTables(work: () => Promise<unknown[]>): Promise<unknown[]> {
    try {
      if (!hasTables) await ensureTables()
      const rows = await work()
      void sweepIfDue()
      return rows
    } catch (cause) {
      const isWrongLayout = WRONG_LAYOUT.includes(codeOf(cause))
      if (isWrongLayout) hasTables = false
      // A connection refused at several addresses has a code and no message.
      const reason = (cause as Error | undefined)?.message || codeOf(cause)
      const advice = isWrongLayout ? ` It needs that table and ${entries} to itself, in its own layout.` : ''
      throw new Error(`The PostgreSQL store could not use ${journals}: ${reason}.${advice}`, { cause })
    }
  }

  return storeOver({
    async read(key) {
      const rows = (await withTables(() => query(sql.read, key))) as { entry: string }[]
      // A small Buffer is a view of memory that others share.
      return rows.map(({ entry }) => new Uint8Array(Buffer.from(entry, 'base64')))
    },
    async append(key, at, entry, expiresAt) {
      const bytes = Buffer.from(entry.buffer, entry.byteOffset, entry.byteLength)
      const rows = await withTables(async () => {
        // An expired id already counts as empty, so nobody can tell that this is a step of its own.
        if (at === 0) await query(sql.deleteIfExpired, key)
        return query(at === 0 ? sql.appendFirst : sql.appendNext, key, at, bytes, expiresAt)
      })
      return rows.length > 0
    },
    delete: (key) => withTables(() => query(sql.delete, key)),
  })
}
