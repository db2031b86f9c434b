// What the two halves of `fetch` agree on.

/** What a fetch rejects with when the run has no `outbound`. */
export const OUTBOUND_DISABLED = {
  name: 'OutboundDisabledError',
  message: 'Outbound requests are disabled, so fetch cannot reach the network. Use the tools you were given.',
}

export interface RequestWire {
  url: string
  method: string
  headers: [string, string][]
  body: Uint8Array | null
  redirect: 'follow' | 'error' | 'manual'
}

export interface ResponseWire {
  status: number
  statusText: string
  headers: [string, string][]
  body: Uint8Array | null
  url: string
  redirected: boolean
}
