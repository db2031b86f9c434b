// Both ends of a channel are in this isolate, so a message is a clone delivered by a timer.
import { setTimeout } from '../core.ts'
import type { Transfer } from './clone/transfer.ts'
import { cloneWithTransfer } from './clone.ts'
import { DOMException, declareHandler, Event, EventTarget, fire } from './events.ts'
import {
  declareInterface,
  isObject,
  requireArguments,
  requireSecret,
  toDictionary,
  toSequence,
  toText,
} from './interface.ts'

const SECRET = Symbol()

/** One end of a channel. It outlives a transfer, which only changes its port. */
interface End {
  port?: MessagePort
  peer?: End | undefined
  started: boolean
  inbox: MessageEvent[]
}

export class MessageEvent extends Event {
  #fields: { data: unknown; lastEventId: string; origin: string; ports: readonly unknown[]; source: unknown }

  constructor(...args: [type: unknown, init?: unknown]) {
    super(...args)
    const { data = null, lastEventId, origin, ports = [], source = null } = toDictionary(args[1], "An event's options")
    const list = toSequence(ports, 'The ports')
    if (![...list, ...(source === null ? [] : [source])].every((port) => port instanceof MessagePort))
      throw new TypeError('The value is not a MessagePort.')
    this.#fields = {
      data,
      lastEventId: toText(lastEventId, ''),
      origin: toText(origin, '').toWellFormed(),
      ports: Object.freeze(list),
      source,
    }
  }

  get data(): unknown {
    return this.#fields.data
  }

  get origin(): string {
    return this.#fields.origin
  }

  get lastEventId(): string {
    return this.#fields.lastEventId
  }

  get source(): unknown {
    return this.#fields.source
  }

  get ports(): readonly unknown[] {
    return this.#fields.ports
  }
}

/** Each message gets a task of its own. */
function deliverLater(end: End): void {
  setTimeout(() => {
    const event = end.started ? end.inbox.shift() : undefined
    if (event) fire(end.port, event)
  })
}

function toTransferList(options: unknown): unknown[] {
  const list = isObject(options) && Symbol.iterator in options ? options : toDictionary(options, 'The options').transfer
  return list === undefined ? [] : toSequence(list, 'The transfer list')
}

export let preparePort: (value: object) => Transfer | undefined

export class MessagePort extends EventTarget {
  /** Gone once the port is closed or transferred. */
  #end: End | undefined

  static {
    preparePort = (value) => {
      if (!(#end in value) || !value.#end) return undefined
      const end = value.#end
      const copy = new MessagePort(SECRET)
      const commit = (): void => {
        value.#end = undefined
        copy.#end = Object.assign(end, { port: copy, started: false })
      }
      return { copy, commit }
    }
  }

  constructor(...args: [secret: symbol, end?: End]) {
    requireSecret(args[0], SECRET)
    super()
    this.#end = args[1] && Object.assign(args[1], { port: this })
  }

  postMessage(...args: [message: unknown, options?: unknown]): void {
    requireArguments('postMessage', args.length, 1)
    const transfer = toTransferList(args[1])
    if (transfer.includes(this)) throw new DOMException('A port cannot transfer itself.', 'DataCloneError')
    const { copy, received } = cloneWithTransfer(args[0], transfer)
    const peer = this.#end?.peer
    if (!peer) return
    const event = new MessageEvent('message', {
      data: copy,
      ports: received.filter((item) => item instanceof MessagePort),
    })
    // The constructor would turn `undefined` into `null`.
    if (copy === undefined) Object.defineProperty(event, 'data', { value: undefined })
    peer.inbox.push(event)
    if (peer.started) deliverLater(peer)
  }

  start(): void {
    const end = this.#end
    if (!end || end.started) return
    end.started = true
    for (const _ of end.inbox) deliverLater(end)
  }

  close(): void {
    const end = this.#end
    if (!end) return
    if (end.peer) end.peer.peer = undefined
    end.started = false
    this.#end = undefined
  }
}

export class MessageChannel {
  #ports: [MessagePort, MessagePort]

  constructor() {
    const first: End = { started: false, inbox: [] }
    first.peer = { started: false, inbox: [], peer: first }
    this.#ports = [new MessagePort(SECRET, first), new MessagePort(SECRET, first.peer)]
  }

  get port1(): MessagePort {
    return this.#ports[0]
  }

  get port2(): MessagePort {
    return this.#ports[1]
  }
}

declareInterface(MessageEvent, ['type', 'data'])
declareInterface(MessagePort)
declareInterface(MessageChannel, ['port1', 'port2'])
declareHandler(MessagePort, 'message', (port) => port.start())
declareHandler(MessagePort, 'messageerror')
