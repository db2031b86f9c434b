import { declareConstants, declareInterface, isObject, toDictionary, toText } from './interface.ts'

/** The legacy codes, from 1: each one's constant, and the name that still has it. */
const LEGACY = [
  ['INDEX_SIZE_ERR', 'IndexSizeError'],
  ['DOMSTRING_SIZE_ERR'],
  ['HIERARCHY_REQUEST_ERR', 'HierarchyRequestError'],
  ['WRONG_DOCUMENT_ERR', 'WrongDocumentError'],
  ['INVALID_CHARACTER_ERR', 'InvalidCharacterError'],
  ['NO_DATA_ALLOWED_ERR'],
  ['NO_MODIFICATION_ALLOWED_ERR', 'NoModificationAllowedError'],
  ['NOT_FOUND_ERR', 'NotFoundError'],
  ['NOT_SUPPORTED_ERR', 'NotSupportedError'],
  ['INUSE_ATTRIBUTE_ERR', 'InUseAttributeError'],
  ['INVALID_STATE_ERR', 'InvalidStateError'],
  ['SYNTAX_ERR', 'SyntaxError'],
  ['INVALID_MODIFICATION_ERR', 'InvalidModificationError'],
  ['NAMESPACE_ERR', 'NamespaceError'],
  ['INVALID_ACCESS_ERR', 'InvalidAccessError'],
  ['VALIDATION_ERR'],
  ['TYPE_MISMATCH_ERR', 'TypeMismatchError'],
  ['SECURITY_ERR', 'SecurityError'],
  ['NETWORK_ERR', 'NetworkError'],
  ['ABORT_ERR', 'AbortError'],
  ['URL_MISMATCH_ERR', 'URLMismatchError'],
  ['QUOTA_EXCEEDED_ERR', 'QuotaExceededError'],
  ['TIMEOUT_ERR', 'TimeoutError'],
  ['INVALID_NODE_TYPE_ERR', 'InvalidNodeTypeError'],
  ['DATA_CLONE_ERR', 'DataCloneError'],
]

export class DOMException extends Error {
  #name: string
  #message: string

  constructor(message: unknown = '', name: unknown = 'Error') {
    const text = `${message}`
    const options = isObject(name) ? name : { name }
    const kind = toText(options.name, 'Error')
    super(undefined, 'cause' in options ? { cause: options.cause } : undefined)
    this.#message = text
    this.#name = kind
    // V8 wrote the heading before the fields existed.
    const { stack } = this
    if (typeof stack === 'string') this.stack = stack.replace(/^.*/, () => (text ? `${kind}: ${text}` : kind))
  }

  get name(): string {
    return this.#name
  }

  get message(): string {
    return this.#message
  }

  get code(): number {
    return LEGACY.findIndex(([, name]) => name === this.#name) + 1
  }
}

function toAmount(value: unknown): number | null {
  if (value === undefined) return null
  const amount = +(value as number)
  if (!Number.isFinite(amount)) throw new TypeError('A quota must be a finite number.')
  if (amount < 0) throw new RangeError('A quota cannot be negative.')
  return amount
}

export class QuotaExceededError extends DOMException {
  #quota: number | null
  #requested: number | null

  constructor(message: unknown = '', options?: unknown) {
    super(message, 'QuotaExceededError')
    const { quota, requested } = toDictionary(options, 'The options')
    this.#quota = toAmount(quota)
    this.#requested = toAmount(requested)
    if ((this.#requested ?? Infinity) < (this.#quota ?? 0)) throw new RangeError('The request is within the quota.')
  }

  get quota(): number | null {
    return this.#quota
  }

  get requested(): number | null {
    return this.#requested
  }
}

declareInterface(DOMException)
declareInterface(QuotaExceededError)
declareConstants(DOMException, Object.fromEntries(LEGACY.map(([constant], index) => [constant, index + 1])))
