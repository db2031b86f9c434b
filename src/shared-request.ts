// The part of a request that is data, and so can go to an engine.
import type { Fault } from './shared-errors.ts'

export interface ProviderSpec {
  name: string
  /** Each tool's name and its identifier form. Absent where `dispatch` serves the provider. */
  tools?: [name: string, alias: string][] | undefined
  positionalArgs: boolean
  prelude?: string | undefined
  proxySource?: string | undefined
}

/** `json` is codec text and `data` is base64. */
export type ModuleKind = 'js' | 'cjs' | 'json' | 'text' | 'data'
export type ModuleSpec = [name: string, kind: ModuleKind, source: string]

export type Resolution = { name: string; kind: ModuleKind } | { missing: Fault }

/** The part of a request that the guest runtime reads. */
export interface GuestSettings {
  providers: ProviderSpec[]
  payloadLimit: number
  consoleLimit: number
  callLimit: number
  consoleFormat: 'inspect' | 'string'
  canFetch: boolean
  retainHandles: boolean
  /** Whether the caller's side keeps a journal, and so needs to hear what reaches the program. */
  traced: boolean
  /** The isolate outlasts the program, whose variables the next one finds. */
  inSession?: boolean | undefined
}

export interface RunRequest {
  code: string
  modules: ModuleSpec[]
  guest: GuestSettings
  timeout: number
  memoryLimit: number
}

export const sourcesOf = (providers: ProviderSpec[]): string[] =>
  providers.flatMap(({ prelude, proxySource }) => [prelude || [], proxySource || []].flat())

/** An adapter's provider, which offers each tool as a global function. */
export const isBare = ({ name }: ProviderSpec): boolean => name.startsWith('__')
