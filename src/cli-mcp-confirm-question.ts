// What the person is asked about one call, and what the answer means.
import { inspect } from 'node:util'
import type { ClientCapabilities } from '@modelcontextprotocol/server'
import type { Decision, Suspended } from './index.ts'

export type Call = Suspended['pending'][number]

/** Characters of arguments that a dialog is given. */
const ROOM = 20_000
/** Where arguments do not fit, long values give way first, so that they push no other out of sight. */
const BREVITY = [
  { maxStringLength: null, maxArrayLength: null },
  { maxStringLength: 2000, maxArrayLength: 100 },
  { maxStringLength: 200, maxArrayLength: 10 },
]
/** What could hide or reorder the text around it. */
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu

const visible = (line: string): string => line.replace(INVISIBLE, (each) => `\\u{${each.codePointAt(0)?.toString(16)}}`)

/** A client that names no mode of elicitation has forms. */
export function canAsk(capabilities: Pick<ClientCapabilities, 'elicitation'> | undefined): boolean {
  const elicitation = capabilities?.elicitation
  return Boolean(elicitation && (elicitation.form || !elicitation.url))
}

function describe(args: unknown[]): { text: string; isWhole: boolean } {
  let text = ''
  for (const limits of BREVITY) {
    text = args.map((each) => inspect(each, { depth: null, ...limits })).join(', ')
    if (text.length <= ROOM) return { text, isWhole: limits === BREVITY[0] }
  }
  return { text: `${text.slice(0, ROOM).toWellFormed()} ...`, isWhole: false }
}

/** The parameters of an elicitation. Its form has no fields: to accept it is to approve. */
export function question({ provider, tool, args }: Call) {
  const { text, isWhole } = describe(args)
  // Indented, it is a block of code to a client that renders Markdown.
  const lines = `${visible(`${provider}.${tool}`)}(${text})`.split('\n').map((line) => `    ${visible(line)}`)
  const warning = isWhole ? '' : ' Its arguments are too long to show in full.'
  return {
    message: `Allow this call?${warning}\n\n${lines.join('\n')}`,
    requestedSchema: { type: 'object' as const, properties: {} },
  }
}

export function decisionOf({ action }: { action: string }): Decision {
  if (action === 'accept') return true
  return {
    deny: `the user ${action === 'decline' ? 'declined' : 'dismissed the question'}. Do not try it again unasked.`,
  }
}
