import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { useNodeAsReference } from './like-node.ts'

describe('events in a program', () => {
  const { likeNode, inGuest, run } = useNodeAsReference()

  it('reach each listener once, in order, until it is removed', async () => {
    const calls = await likeNode(() => {
      const target = new EventTarget()
      const controller = new AbortController()
      const calls = []
      const plain = (event) => calls.push(`plain ${event.detail} ${event.target === target} ${event.eventPhase}`)
      target.addEventListener('ping', plain)
      target.addEventListener('ping', plain)
      target.addEventListener('ping', () => calls.push('once'), { once: true })
      target.addEventListener('ping', { handleEvent: () => calls.push('object') }, { signal: controller.signal })
      target.dispatchEvent(new CustomEvent('ping', { detail: 1 }))
      controller.abort()
      target.dispatchEvent(new CustomEvent('ping', { detail: 2 }))
      target.removeEventListener('ping', plain)
      target.dispatchEvent(new CustomEvent('ping', { detail: 3 }))
      return calls
    })
    assert.deepEqual(calls, ['plain 1 true 2', 'once', 'object', 'plain 2 true 2'])
  })

  it('can be cancelled and stopped', async () => {
    const outcomes = await likeNode(() =>
      [true, false].map((cancelable) => {
        const target = new EventTarget()
        let reached = false
        target.addEventListener('x', (event) => {
          event.preventDefault()
          event.stopImmediatePropagation()
        })
        target.addEventListener('x', () => {
          reached = true
        })
        const event = new Event('x', { cancelable })
        return [target.dispatchEvent(event), event.defaultPrevented, reached, event.isTrusted, event.currentTarget]
      }),
    )
    assert.deepEqual(outcomes[0], [false, true, false, false, null])
  })

  it('refuse bad arguments as in Node', async () => {
    const outcomes = await likeNode((attempt) =>
      [
        () => new Event(),
        () => new Event('x', 1),
        () => new EventTarget().dispatchEvent({ type: 'x' }),
        () => new EventTarget().addEventListener('x', 'code'),
        () => new EventTarget().addEventListener('x', () => {}, { signal: {} }),
        () => new AbortSignal(),
        () => AbortSignal.any([{}]),
      ].map(attempt),
    )
    assert.deepEqual(new Set(outcomes), new Set(['TypeError']))
  })

  it('abort signals, and those that follow them, with a reason', async () => {
    const seen = await likeNode(async (attempt) => {
      const controller = new AbortController()
      const timeout = AbortSignal.timeout(1)
      const either = AbortSignal.any([controller.signal, AbortSignal.any([timeout])])
      const order = []
      either.onabort = (event) => order.push(`either ${event.isTrusted}`)
      controller.signal.addEventListener('abort', () => order.push(`source ${either.aborted}`))
      controller.abort()
      controller.abort('again')
      while (!timeout.aborted) await new Promise((resolve) => setTimeout(resolve, 1))
      const reasons = [either, timeout].map(({ reason }) => [reason.name, reason.message, reason.code])
      return [order, reasons, attempt(() => either.throwIfAborted()), AbortSignal.abort(null).reason]
    })
    assert.deepEqual(seen[0], ['source true', 'either true'])
  })

  it('have a DOMException that is an Error with a legacy code', async () => {
    const facts = await likeNode(() => {
      const error = new DOMException('gone', { name: 'NotFoundError', cause: 7 })
      const plain = new DOMException()
      return [`${error}`, error.code, error.cause, error instanceof Error, plain.name, plain.code, plain.ABORT_ERR]
    })
    assert.deepEqual(facts, ['NotFoundError: gone', 8, 7, true, 'Error', 0, 20])
  })

  it('fail the run by the name and line of an uncaught DOMException', async () => {
    const { error, failure } = await run(`const a = 1\nthrow new DOMException('too late', 'TimeoutError')`)
    assert.deepEqual([error, failure.code, failure.name, failure.line], ['too late', 'THROWN', 'TimeoutError', 2])
  })

  const THROW_EVERYWHERE = `
    const target = new EventTarget()
    target.addEventListener('x', () => { throw new Error('listener') })
    target.dispatchEvent(new Event('x'))
    reportError(new Error('reported'))
    queueMicrotask(() => { throw new Error('microtask') })
    setTimeout(() => { throw new Error('timer') })
    await new Promise((resolve) => setTimeout(resolve, 2))`
  const SOURCES = ['listener', 'reported', 'microtask', 'timer']

  it('log what a callback throws, and the run goes on', async () => {
    assert.deepEqual(await run(`${THROW_EVERYWHERE}; return 'done'`), {
      result: 'done',
      logs: SOURCES.map((source) => ({ level: 'error', text: `Uncaught Error: ${source}` })),
    })
  })

  it("offer it to the global's listeners first, which can cancel the line", async () => {
    const code = `const seen = []
      addEventListener('error', (event) => {
        seen.push(event instanceof ErrorEvent && event.target === self && event.error.message)
        event.preventDefault()
      })
      ${THROW_EVERYWHERE}
      return seen`
    assert.deepEqual(await run(code), { result: SOURCES, logs: [] })
  })

  it('offer it to onerror, in a program that uses nothing else of events', async () => {
    const code = `return new Promise((resolve) => {
      onerror = (message) => (resolve(message), true)
      setTimeout(() => { throw new RangeError('late') })
    })`
    assert.deepEqual(await run(code), { result: 'Uncaught RangeError: late', logs: [] })
  })

  it('log both errors when an error listener throws too', async () => {
    const { logs } = await run(`addEventListener('error', () => { throw new Error('second') }); reportError('first')`)
    assert.deepEqual(
      logs.map(({ text }) => text),
      ['Uncaught Error: second', 'Uncaught first'],
    )
  })

  it('carry clones over a MessageChannel, in order and once the port is started', async () => {
    const received = await likeNode(async () => {
      const { port1, port2 } = new MessageChannel()
      const side = new MessageChannel()
      const message = { list: [1] }
      side.port1.postMessage('waiting')
      port1.postMessage(message)
      message.list.push(2)
      port1.postMessage('port', [side.port2])
      const received = []
      await new Promise((resolve) => {
        port2.onmessage = ({ data, ports: [port] }) => {
          received.push(data)
          if (port) port.onmessage = (event) => resolve(received.push(event.data))
        }
      })
      port1.close()
      side.port1.close()
      return received
    })
    assert.deepEqual(received, [{ list: [1] }, 'port', 'waiting'])
  })

  it('are stamped by the clock of performance, which starts with the run', async () => {
    const before = Date.now()
    const { first, stamp, last, json, isTarget } = await inGuest(async () => {
      const first = performance.now()
      await new Promise((resolve) => setTimeout(resolve, 10))
      const stamp = new Event('x').timeStamp
      return { first, stamp, last: performance.now(), json: performance, isTarget: performance instanceof EventTarget }
    })
    assert.ok(first > 0 && stamp > first && last >= stamp, `${first}, ${stamp}, ${last}`)
    assert.ok(json.timeOrigin >= before - 1 && json.timeOrigin + last <= Date.now())
    assert.equal(isTarget, true)
  })

  it('log readably', async () => {
    const { logs } = await run(`console.log(new AbortController(), new CustomEvent('x', { detail: [1] }))`)
    assert.equal(
      logs[0].text,
      "AbortController { signal: AbortSignal { aborted: false } } CustomEvent { type: 'x', detail: [ 1 ] }",
    )
  })
})
