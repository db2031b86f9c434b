// The two ways in which a call goes wrong.
import { describeError } from './shared-errors.ts'
import { MAX_TEXT } from './shared-limits.ts'
import type { Reply } from './shared-protocol.ts'

function errorText(error: unknown): string {
  const info = describeError(error)
  return JSON.stringify({ ...info, message: info.message.slice(0, MAX_TEXT) })
}

/** The tool failed or was refused. That is an answer, which `__dispatch` resolves to. */
export const failedReply = (error: unknown): Reply => ({ form: 'envelope', text: `{"error":${errorText(error)}}` })

/** The call itself could not be carried, so even `__dispatch` rejects. */
export const thrownReply = (error: unknown): Reply => ({ form: 'thrown', text: errorText(error) })
