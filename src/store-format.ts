// What a store holds: a journal's records, in entries of bytes. The guide to the stored format describes each field.
//
//   'isolet' | version (2 bytes) | SHA-256 (32) | length of the JSON (4) | the JSON | its records' bytes, in order
import type { JournalRecord, Mark } from './journal-format.ts'
import { decode } from './shared-codec-decode.ts'
import { encode } from './shared-codec-encode.ts'
import type { Packet } from './shared-codec-format.ts'
import type { GuestSettings, ModuleKind, Reply } from './shared-protocol.ts'
import type { ExecuteResult } from './types.ts'

/** The ids of sessions start with this, and no run's id does. */
export const SESSION_PREFIX = 'session:'
export const HEAD_PREFIX = `${SESSION_PREFIX}name:`

export interface ProgramRecord {
  type: 'program'
  /** The code. */
  text: string
  guest: GuestSettings
  limits: Record<'timeout' | 'grace' | 'wallTimeout' | 'memoryLimit' | 'journalLimit' | 'keepFor', number> & {
    countHostWaits: boolean
  }
  session?: string | undefined
  /** Each call has a `key` record, as in a run that is named or that continues another. */
  keyed?: true | undefined
}

/** A fetch has no provider, and the tool `fetch`. Calls with the same tool and equal arguments have the same `key`. */
export interface CallName {
  provider: string
  tool: string
  key: string
  /** A fetch that changes nothing: a `GET`, a `HEAD` or one that is not granted. */
  harmless?: true
}

/** A call of an earlier run, which this one continues. */
export type InheritedRecord = { type: 'inherited'; callId: string } & CallName &
  (({ status: 'done' } & Reply) | { status: 'failed' | 'unknown' })

/** One of a session's programs. The records of its own journal follow it. A key stands for a `text` record's text. */
export interface StepRecord {
  type: 'step'
  runId: string
  /** The code. */
  text: string
  guest: Omit<GuestSettings, 'providers'>
  /** The key of their JSON. */
  providers: string
  modules: [name: string, kind: ModuleKind, key: string][]
  memoryLimit: number
  timeout: number
}

/** The packet is the result, or with `withFiles` it is `{ result, files }`. */
type OutcomeRecord = {
  type: 'outcome'
  rest: Omit<ExecuteResult, 'result' | 'files'>
  withFiles?: true
} & Packet

export const outcomeRecord = ({ result, files, ...rest }: ExecuteResult): OutcomeRecord => ({
  type: 'outcome',
  rest,
  ...encode(files ? { result, files } : result, { what: 'The result', limit: Infinity, wrapped: true }),
  ...(files && { withFiles: true }),
})

export const readOutcome = (record: OutcomeRecord): ExecuteResult =>
  ({ ...(record.withFiles ? (decode(record) as object) : { result: decode(record) }), ...record.rest }) as ExecuteResult

/** A record's meaning can never change, since stores hold records that earlier releases wrote. */
export type StoredRecord =
  | JournalRecord
  | ProgramRecord
  | { type: 'module'; name: string; kind: ModuleKind; text: string }
  // A call is about to have its effect, or did not come to that after all.
  | { type: 'started' | 'unstarted'; call: number }
  | ({ type: 'key'; call: number } & CallName)
  | InheritedRecord
  // In a run that continues another: a call waits for a decision, and is not merely held as a possible repeat.
  | { type: 'waits'; call: number }
  | OutcomeRecord
  // These are a session's alone. `runs` are those that have suspended since the last such record.
  | { type: 'session'; log: string; until: number; runs?: string[] }
  | { type: 'text'; key: string; text: string }
  | StepRecord
  // A stored run holds the session, or no longer does, or a program does not count after all.
  | { type: 'suspended' | 'settled' | 'withdrawn'; runId: string; named?: true }

/** Version 2 adds `inherited` records, without which a resume would repeat calls. Every other entry is still version 1. */
const VERSION = 2
const MAGIC = 'isolet'
const SUM_AT = 8
const BODY_AT = 40
const JSON_AT = 44

export interface StoredEntry {
  /** When it was written, in epoch ms. */
  time: number
  /** Until when, in epoch ms, its writer has the run. 0 if it has let go. */
  lease: number
  /** Tells one writer's entries from another's. */
  writer: string
  /** Why the journal is no longer whole, if it is not. */
  dropped?: string | undefined
  /** A run's entries have one. */
  mark?: Mark
  records: StoredRecord[]
}

/** It covers the entry's place too, so that one which was moved, or is another run's, does not pass. */
function checksum(runId: string, index: number, body: Uint8Array): Buffer {
  const { createHash } = process.getBuiltinModule('node:crypto')
  return createHash('sha256').update(`${index} ${runId}\n`).update(body).digest()
}

export function encodeEntry(runId: string, index: number, entry: StoredEntry): Uint8Array {
  const given = entry.records as (StoredRecord & Partial<Packet>)[]
  const records = given.map((record) => (record.bytes ? { ...record, bytes: record.bytes.byteLength } : record))
  const blobs = given.flatMap(({ bytes }) => (bytes ? [new Uint8Array(bytes)] : []))
  const json = Buffer.from(JSON.stringify({ ...entry, records }))
  const stored = Buffer.concat([Buffer.alloc(JSON_AT), json, ...blobs])
  stored.write(MAGIC)
  stored.writeUInt16BE(records.some(({ type }) => type === 'inherited') ? VERSION : 1, MAGIC.length)
  stored.writeUInt32BE(json.length, BODY_AT)
  stored.set(checksum(runId, index, stored.subarray(BODY_AT)), SUM_AT)
  // A copy that is not in Node's pool, since a store may keep or copy the whole buffer behind it.
  return new Uint8Array(stored)
}

/** Throws an error that says what is wrong with it. */
export function decodeEntry(runId: string, index: number, given: Uint8Array): StoredEntry {
  const stored = Buffer.from(given.buffer, given.byteOffset, given.byteLength)
  const damaged = (): Error => new Error(`entry ${index} of its journal is damaged`)
  if (stored.length < SUM_AT || stored.toString('latin1', 0, MAGIC.length) !== MAGIC) throw damaged()
  const version = stored.readUInt16BE(MAGIC.length)
  if (version > VERSION)
    throw new Error(
      `its journal has the newer format ${version}, and this isolet reads up to ${VERSION}; upgrade isolet`,
    )
  if (version === 0 || !checksum(runId, index, stored.subarray(BODY_AT)).equals(stored.subarray(SUM_AT, BODY_AT)))
    throw damaged()
  let at = JSON_AT + stored.readUInt32BE(BODY_AT)
  const entry: StoredEntry = JSON.parse(stored.toString('utf8', JSON_AT, at))
  for (const record of entry.records as { bytes?: unknown }[]) {
    if (typeof record.bytes !== 'number') continue
    const end = at + record.bytes
    record.bytes = new Uint8Array(stored.subarray(at, end)).buffer
    at = end
  }
  return entry
}
