// What a tool call's names lead to: a tool of the caller's, its `dispatch`, or nothing.
import { failedReply, thrownReply } from './call-replies.ts'
import type { GrantedTool } from './options-providers.ts'
import type { Grant } from './options-read.ts'
import { checkPacket, checkSize } from './run-payload.ts'
import { encode } from './shared-codec-encode.ts'
import { EMPTIED } from './shared-codec-format.ts'
import type { ErrorInfo } from './shared-errors.ts'
import type { CallMessage, Reply } from './shared-protocol.ts'
import { suggest } from './shared-suggest.ts'

/** Its `name` is the granted one, whichever spelling the program used. */
export interface Target extends GrantedTool {
  positionalArgs: boolean
  /** A dispatch takes the arguments' text as it is. */
  takesText: boolean
  /** Throws for an answer that cannot cross. `what` names it. */
  replyWith: (answer: unknown, what: string, limit: number) => Reply
  replyToThrow: (error: unknown) => Reply
}

function valueReply(answer: unknown, what: string, limit: number): Reply {
  let warning: string | undefined
  const { text, bytes } = encode(answer, { what, limit, onEmptied: (first) => (warning ??= first) })
  const reply: Reply = { form: 'value', text, bytes }
  checkSize(reply, what, limit)
  // The guest writes the warning, so that a replay counts it among the program's own lines.
  return warning ? { form: 'envelope', text: `${EMPTIED}${JSON.stringify(warning)},"result":${text}}`, bytes } : reply
}

function envelopeReply(answer: unknown, what: string, limit: number): Reply {
  const reply: Reply = { form: 'envelope', text: typeof answer === 'string' ? answer : '' }
  checkPacket(reply, what, limit)
  return reply
}

export function findTarget({ providers, dispatch }: Grant, { provider, tool, text }: CallMessage): Target | undefined {
  const granted = providers.get(provider)
  if (!granted) return undefined
  const { positionalArgs } = granted.spec
  const local = granted.tools?.get(tool)
  if (local) return { positionalArgs, takesText: false, replyWith: valueReply, replyToThrow: failedReply, ...local }
  if (granted.tools || !dispatch) return undefined
  const run = (): unknown => dispatch(provider, tool, text)
  // A dispatch reports a tool's failure in its envelope, so its own throw means that the call was not carried.
  return { name: tool, positionalArgs, takesText: true, run, replyWith: envelopeReply, replyToThrow: thrownReply }
}

export function notFound({ providers }: Grant, { provider, tool }: CallMessage): ErrorInfo {
  const granted = providers.get(provider)
  const names = granted?.spec.tools?.map(([name]) => name)
  const advice = names
    ? suggest(tool, names, 'tools')
    : granted
      ? 'Nothing serves that provider.'
      : suggest(provider, [...providers.keys()], 'providers')
  return { name: 'ToolNotFoundError', message: `Tool ${provider}.${tool} was not found. ${advice}` }
}
