import assert from 'node:assert/strict'
import { it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { inBothModes, until, withTools } from './support.ts'

const ADDON = /Reference|Isolate|Context|ExternalCopy|Callback|Module|Script|Dereference/

inBothModes('A guest', ({ run, result }) => {
  it('leaves nothing for the next', async () => {
    await result(
      'globalThis.left = 1; Object.prototype.left = 1; Array.prototype.map = null; console.log = null; tools.left = 1; 0',
      withTools({}),
    )
    assert.deepEqual(await result('[globalThis.left, {}.left, typeof [].map, typeof console.log, typeof tools]'), [
      undefined,
      undefined,
      'function',
      'function',
      'undefined',
    ])
  })

  it('finds the same globals whatever libraries the run before it used', async () => {
    const globals = `Reflect.ownKeys(globalThis).map((key) => String(key) + Object.keys(Object.getOwnPropertyDescriptor(globalThis, key)))`
    await result('1')
    const before = await result(globals)
    const useAll = `for (const key of Reflect.ownKeys(globalThis)) globalThis[key]; URL.prototype.left = performance.now(); 0`
    // A library defines its exports as it loads, so one that defines nothing now was loaded before the run.
    const look = `const found = ${globals}, { defineProperty } = Object
      let preloaded = true
      Object.defineProperty = (...args) => ((preloaded = false), defineProperty(...args))
      const { left } = URL.prototype
      return { found, left, preloaded }`
    let seen: { preloaded: boolean }
    await until(async () => {
      await result(useAll)
      // The spare isolate loads those libraries in a lull.
      await sleep(300)
      seen = await result(look)
      return seen.preloaded
    })
    assert.deepEqual(seen, { found: before, left: undefined, preloaded: true })
    // The look can tell the difference.
    await until(async () => {
      await result('1')
      return !(await result(look)).preloaded
    })
  })

  it('has nothing of Node, by name or through a constructor', async () => {
    const code = `const viaTool = tools.x.constructor('return typeof process')()
      const viaError = await tools.fail().catch((e) => e.constructor.constructor('return typeof process')());
      [typeof process, typeof require, typeof module, typeof __connect, viaTool, viaError]`
    assert.deepEqual(await result(code, withTools({ x() {}, fail: () => assert.fail() })), Array(6).fill('undefined'))
  })

  it('reaches no addon object from its globals', async () => {
    const code = `const seen = new Set([globalThis]), found = []
      for (const value of seen) {
        if (['derefInto', 'applySync', 'copyInto', 'instantiate', 'createContext'].some((name) => name in value)) found.push(String(value.constructor?.name))
        const next = [Object.getPrototypeOf(value)]
        for (const key of Reflect.ownKeys(value)) {
          const { value: held, get, set } = Object.getOwnPropertyDescriptor(value, key)
          next.push(held, get, set, value === globalThis && value[key])
        }
        for (const each of next) if (Object(each) === each) seen.add(each)
      }
      [seen.size > 500, found]`
    assert.deepEqual(await result(code, withTools({ x() {} })), [true, []])
  })

  it('catches no addon object with a then getter or a promise hook', async () => {
    const code = `const seen = new Set()
      const note = (value) => void seen.add(Object.getPrototypeOf(Object(value))?.constructor?.name ?? 'none')
      Object.defineProperty(Object.prototype, 'then', { get() { note(this) }, configurable: true })
      await import('m'); await import('missing').catch(note); await tools.x(); await eval('import("m")').catch(note)
      delete Object.prototype.then;
      [...seen].filter((name) => name !== 'ModuleNotFoundError')`
    assert.doesNotMatch(
      (await result(code, withTools({ x: () => ({}) }, { modules: { m: 'export default 1' } }))).join(),
      ADDON,
    )
  })

  it("sees no frame of the host's, and no function of ours, in a stack", async () => {
    const code = `const stacks = await Promise.all([tools.fail(), import('missing'), import('boom'), import('bad'), (async () => require('missing'))()].map((p) => p.catch((e) => e.stack)))
      Error.prepareStackTrace = (_, sites) => sites.flatMap((site) => [site.getFunction(), site.getThis()]).filter(Boolean).length
      const sloppy = Function('done', 'done(new Error().stack)');
      [stacks.join(), await new Promise((done) => setTimeout(sloppy, 0, done))]`
    const [stacks, exposed] = await result(
      code,
      withTools({ fail: () => assert.fail('x') }, { modules: { boom: 'throw new Error("b")', bad: 'export {' } }),
    )
    assert.doesNotMatch(stacks, /node:|file:|node_modules|isolated-vm|\.ts:/)
    assert.equal(exposed, 2, "only the program's own sloppy function and its receiver")
  })

  it('cannot corrupt the boundary by patching built-ins', async () => {
    const code = `const value = { list: [1, undefined], map: new Map([[1, 2n]]), set: new Set([1]), bytes: Uint8Array.of(1), date: new Date(1) }
      const { defineProperty, getOwnPropertyNames, getPrototypeOf } = Object, broken = () => { throw 'patched' }
      const owners = [JSON, Reflect, Math, Object, Array, String, Date, Promise, ArrayBuffer, getPrototypeOf(Uint8Array.prototype), getPrototypeOf([].values())]
        .concat([Object, Array, String, Map, Set, WeakSet, Date, Promise, Function, ArrayBuffer].map((each) => each.prototype))
      const places = owners.flatMap((owner) => getOwnPropertyNames(owner).filter((name) => name !== 'constructor').map((name) => ({ owner, name })))
      const objects = Object.prototype, arrays = Array.prototype
      for (let i = 0; i < places.length; i++) try { defineProperty(places[i].owner, places[i].name, { value: broken }) } catch {}
      objects.toJSON = arrays.toJSON = arrays[Symbol.iterator] = broken
      objects.error = objects.result = objects.bytes = objects.fault = objects.inline = objects.$isolet = 'planted'
      globalThis.JSON = globalThis.Map = globalThis.Promise = globalThis.Uint8Array = globalThis.String = null
      console.log('still here')
      return [await tools.echo(value), await tools.nothing()]`
    const value = {
      list: [1, undefined],
      map: new Map([[1, 2n]]),
      set: new Set([1]),
      bytes: Uint8Array.of(1),
      date: new Date(1),
    }
    assert.deepEqual(await run(code, withTools({ echo: (x) => x, nothing() {} })), {
      result: [value, undefined],
      logs: [{ level: 'log', text: 'still here' }],
    })
  })

  it("cannot pollute the caller's prototypes", async () => {
    const sent = await result(
      `JSON.parse('{"__proto__":{"polluted":1},"d":{"constructor":{"prototype":{"polluted":1}}},"$isolet":1}')`,
    )
    assert.deepEqual(
      [Object.keys(sent), Object.getPrototypeOf(sent), {}.polluted],
      [['__proto__', 'd', '$isolet'], Object.prototype, undefined],
    )
  })

  it('keeps direct eval, and survives import() from a callback', async () => {
    assert.equal(await result('const local = 2; eval("local + 1")'), 3)
    assert.equal(await result(`await Promise.resolve('import("y")').then(eval).catch(() => 'refused')`), 'refused')
  })
})
