import assert from 'node:assert/strict'
import { spawn, spawnSync } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { text } from 'node:stream/consumers'
import { describe, it } from 'node:test'
import { pathToFileURL } from 'node:url'
import * as fc from 'fast-check'
import { createSandbox } from '../src/index.ts'
import { spawnWorker } from '../src/link-process.ts'
import { workerArguments, workerEnvironment } from '../src/link-process-args.ts'
import { createFrameReader, toFrame } from '../src/shared-frames.ts'
import { COLLECT_AT_EXIT, fakeNode, gate, isAlive, runScript, scratchFolder, until, withTools } from './support.ts'

const root = join(import.meta.dirname, '..')
const scratch = scratchFolder()

describe('A worker', () => {
  it('has an empty environment', { skip: !existsSync('/proc/self/environ') && 'reads /proc' }, async () => {
    await using sandbox = createSandbox()
    await sandbox.ready()
    assert.equal(readFileSync(`/proc/${sandbox.stats().workers[0].pid}/environ`, 'utf8'), '')
  })

  it('is given blanks for what Windows would copy from the user, and starts with them', () => {
    const env = workerEnvironment('win32')
    for (const name of ['PATH', 'TEMP', 'USERNAME', 'USERPROFILE', 'HOMEPATH']) assert.equal(env[name], '')
    assert.equal('SYSTEMROOT' in env, false)
    const { stdout } = spawnSync(process.execPath, [...workerArguments(), '128'], { env, encoding: 'utf8' })
    assert.match(stdout, /ready/)
  })

  it("runs on the binary behind a version manager's shim, and through a wrapper that needs no environment", async () => {
    for (const folder of ['shims', 'wrappers']) mkdirSync(join(scratch, folder))
    fakeNode('shims/node', '[ -n "$CHOSEN_NODE" ] || exit 127; exec "$CHOSEN_NODE" "$@"')
    const wrapper = fakeNode('wrappers/node', `LC_ALL=de_DE exec ${process.execPath} "$@"`)
    const { stdout } = await runScript(
      `for (const nodePath of ['node', ${JSON.stringify(wrapper)}]) {
        const { result, error } = await createSandbox({ nodePath }).execute({ code: '(0.5).toLocaleString()' })
        console.log(error ?? result)
      }`,
      { env: { PATH: join(scratch, 'shims'), CHOSEN_NODE: process.execPath } },
    )
    assert.equal(stdout, '0.5\n0,5\n')
  })

  it('may read its own code and nothing else, and may not write, spawn or use the network', () => {
    const checks = `console.log(JSON.stringify([
      ['fs.read', ${JSON.stringify(workerArguments().at(-1))}], ['fs.read', ${JSON.stringify(join(root, 'package-lock.json'))}],
      ['fs.write'], ['child'], ['worker'], ['net'],
    ].map((scope) => process.permission.has(...scope))))`
    const { stdout } = spawnSync(process.execPath, [...workerArguments().slice(0, -1), '-e', checks], {
      encoding: 'utf8',
      env: { NODE_V8_COVERAGE: undefined },
    })
    assert.deepEqual(JSON.parse(stdout), [true, false, false, false, false, false])
  })

  it('dies with its parent, even on SIGKILL in the middle of native work', async () => {
    const parent = runScript(`
      const sandbox = createSandbox()
      const onLog = () => process.stdout.write(String(sandbox.stats().workers[0].pid), () => process.kill(process.pid, 'SIGKILL'))
      await sandbox.execute({ code: 'console.log(); Array.prototype.indexOf.call({ length: 2 ** 53 - 1 }, 1)', onLog })`)
    const { stdout, signal } = await parent.catch((error) => error)
    assert.deepEqual([signal, Number(stdout) > 0], ['SIGKILL', true])
    await until(() => !isAlive(stdout))
  })

  it('outlives a signal to the whole process group, so that its caller can drain', async () => {
    // A group of its own, with no journal to hide a death.
    const script = `
      import { once } from 'node:events'
      import { createSandbox } from ${JSON.stringify(new URL('../dist/index.js', import.meta.url))}
      const signal = (name) => Promise.all([once(process, name), process.kill(-process.pid, name)]).then(() => name)
      const { result, error } = await createSandbox({ journalLimit: 0 }).execute({
        code: "return [await tools.signal('SIGTERM'), await tools.signal('SIGINT'), await tools.signal('SIGHUP')]",
        providers: [{ name: 'tools', tools: { signal } }],
      })
      console.log(error ?? result.join())`
    const caller = spawn(process.execPath, ['--input-type=module', '-e', script], { detached: true, timeout: 60_000 })
    assert.equal(await text(caller.stdout), 'SIGTERM,SIGINT,SIGHUP\n')
  })

  it('that has no file descriptors to start with says so, and starts once there are some', async () => {
    const { stdout } = await runScript(
      `import { closeSync, openSync } from 'node:fs'
      import { setTimeout as sleep } from 'node:timers/promises'
      const held = []
      try { for (;;) held.push(openSync('/dev/null')) } catch {}
      const sandbox = createSandbox()
      const refused = await sandbox.execute({ code: '1' })
      for (const descriptor of held) closeSync(descriptor)
      while ((await sandbox.execute({ code: '1' })).error) await sleep(20)
      console.log(refused.failure.code, refused.error)`,
      { node: fakeNode('cramped', `ulimit -n 256; exec ${process.execPath} "$@"`) },
    )
    assert.match(stdout, /^ENGINE_UNAVAILABLE .*EMFILE: this process has no file descriptors left/)
    assert.doesNotMatch(stdout, /nodePath/)
  })

  it('that cannot start is retried with back-off, and its reason reaches the caller', async () => {
    const attempts = join(scratch, 'attempts')
    const nodePath = fakeNode('broken', `echo >> ${attempts}; echo 'libfoo is missing' >&2; exit 3`)
    await using sandbox = createSandbox({ nodePath })
    await assert.rejects(sandbox.ready(), { code: 'ENGINE_UNAVAILABLE', message: /exit code 3: libfoo is missing/ })
    for (let i = 0; i < 20; i++) assert.match((await sandbox.execute({ code: '1' })).error, /libfoo is missing/)
    assert.ok(readFileSync(attempts).length < 8)
    fakeNode('broken', `exec ${process.execPath} "$@"`)
    await until(async () => (await sandbox.execute({ code: '1' })).result === 1)
  })

  it('finds its packages through links, past a nearer node_modules', async () => {
    for (const links of [['node_modules'], ['node_modules/isolated-vm', 'node_modules/acorn']]) {
      const project = join(scratch, `linked-${links.length}`)
      cpSync(join(root, 'src'), join(project, 'app/src'), { recursive: true })
      mkdirSync(join(project, 'app/node_modules'))
      writeFileSync(join(project, 'package.json'), '{ "type": "module" }')
      for (const link of links) {
        mkdirSync(dirname(join(project, link)), { recursive: true })
        symlinkSync(join(root, link), join(project, link))
      }
      const entry = pathToFileURL(join(project, 'app/src/index.ts'))
      const { stdout } = await runScript("console.log(await createSandbox().execute({ code: '1' }))", { entry })
      assert.equal(stdout, '{ result: 1, logs: [] }\n')
    }
  })

  it('names the cure for a missing or old Node', async () => {
    for (const [nodePath, pattern] of [
      [join(scratch, 'absent'), /ENOENT.*set nodePath/],
      ['no-such-node', /ENOENT.*set nodePath/],
      [fakeNode('old', 'echo "node: bad option: --permission" >&2; exit 9'), /needs Node 24 or later.*upgrade Node/],
    ]) {
      await using sandbox = createSandbox({ nodePath })
      const { failure, error } = await sandbox.execute({ code: '1' })
      assert.equal(failure.code, 'ENGINE_UNAVAILABLE')
      assert.match(error, pattern)
    }
  })

  it('names the cure for an addon that is missing or lacks a behaviour', async () => {
    const copy = join(scratch, 'project')
    cpSync(join(root, 'dist'), join(copy, 'dist'), { recursive: true })
    cpSync(join(root, 'node_modules/acorn'), join(copy, 'node_modules/acorn'), { recursive: true })
    writeFileSync(join(copy, 'package.json'), '{ "type": "module" }')
    const errors = async () => {
      const body = `${COLLECT_AT_EXIT}
        for (const isolation of ['process', 'inline']) console.log((await createSandbox({ isolation }).execute({ code: '1' })).error)`
      return (await runScript(body, { entry: pathToFileURL(join(copy, 'dist/index.js')) })).stdout.trim().split('\n')
    }
    for (const error of await errors())
      assert.match(error, /^The isolated-vm addon did not load \(Cannot find module.*; run "npm install isolated-vm"/)

    // The real addon, made to ignore one option as an older build does.
    const addon = join(copy, 'node_modules/isolated-vm')
    mkdirSync(addon)
    for (const part of ['package.json', 'prebuilds'])
      cpSync(join(root, 'node_modules/isolated-vm', part), join(addon, part), { recursive: true })
    cpSync(join(root, 'node_modules/node-gyp-build'), join(copy, 'node_modules/node-gyp-build'), { recursive: true })
    writeFileSync(
      join(addon, 'isolated-vm.js'),
      `const { Isolate, Callback } = require('node-gyp-build')(__dirname).ivm
      module.exports = { Callback, Isolate: new Proxy(Isolate, { construct: (_, [options]) => new Isolate({ ...options, importModuleDynamically: undefined }) }) }`,
    )
    for (const error of await errors())
      assert.match(
        error,
        /^This isolated-vm does not answer import\(\) through the embedder callback.*install isolated-vm 7.0.2/,
      )
  })
})

describe('A worker that has been taken over', () => {
  const nodePath = fakeNode('rogue', `exec ${process.execPath} ${join(import.meta.dirname, 'fake-worker.ts')}`)
  const call = (fields) => ({
    type: 'call',
    call: 1,
    kind: 'tool',
    spent: 0,
    provider: 'tools',
    tool: 'act',
    text: '[]',
    ...fields,
  })
  const done = { type: 'done', retained: false, text: '"done"' }
  const send = (sandbox, messages, more) => sandbox.execute({ code: JSON.stringify(messages), ...more })

  it("cannot reach or answer another worker's run", async () => {
    await using sandbox = createSandbox({ nodePath })
    const held = gate()
    let calls = 0
    const victim = send(sandbox, [call({ tool: 'hold' })], withTools({ hold: held.tool, act: () => calls++ }))
    await held.entered
    assert.equal((await send(sandbox, [call({ id: 1, call: 2 }), { ...done, id: 1 }, done])).result, 'done')
    await sandbox.close()
    assert.deepEqual([(await victim).failure.code, calls], ['CLOSED', 0])
  })

  it('is refused if it speaks another version of the protocol', async () => {
    const newer = fakeNode('newer', `exec ${process.execPath} ${join(import.meta.dirname, 'fake-worker.ts')} 99`)
    await using sandbox = createSandbox({ nodePath: newer })
    const { failure, error } = await send(sandbox, [done])
    assert.equal(failure.code, 'ENGINE_UNAVAILABLE')
    assert.match(error, /version 99 of the protocol.*same release/)
  })

  it('is killed for a message of the wrong shape or size', async () => {
    await using sandbox = createSandbox({ nodePath })
    const log = { type: 'log', level: 'log', line: 'seen' }
    for (const message of [
      { type: 'constructor' },
      call({ tool: {} }),
      call({ kind: 'constructor' }),
      { ...done, fault: { code: 'CLOSED', name: '', message: '' } },
      'garbage garbage garbage',
    ]) {
      const { failure, error } = await send(sandbox, [log, message])
      assert.equal(failure.code, 'WORKER_LOST')
      assert.match(error, /broke the protocol/)
    }
  })

  it('is held to the limits that its guest should have kept', async () => {
    await using sandbox = createSandbox({ nodePath, ...withTools({ act: () => new Promise(() => {}) }) })
    const calls = Array.from({ length: 65 }, (_, index) => call({ call: index }))
    assert.equal((await send(sandbox, calls)).failure.code, 'WORKER_LOST')
    assert.equal((await send(sandbox, calls, { callLimit: 3 })).failure.code, 'CALL_LIMIT')
    const lines = Array(20).fill({ type: 'log', level: 'log', line: 'x'.repeat(1000) })
    assert.ok((await send(sandbox, [...lines, done], { consoleLimit: 0 })).logs.length < 5)
    assert.equal((await send(sandbox, [{ ...done, retained: true }])).executionId, undefined)
  })

  it('is recycled after long use, like any other, without failing a run', async () => {
    await using sandbox = createSandbox({ nodePath, workers: 1 })
    await sandbox.ready()
    const [{ pid }] = sandbox.stats().workers
    for (let batch = 0; batch < 21; batch++) {
      const outcomes = await Promise.all(Array.from({ length: 500 }, () => send(sandbox, [done])))
      assert.ok(outcomes.every(({ result }) => result === 'done'))
    }
    await until(() => !isAlive(pid))
  })
})

describe("A worker's pipe", () => {
  it('is read to its end before the exit is reported, and is then closed', async () => {
    const frames = join(scratchFolder(), 'frames')
    writeFileSync(frames, Buffer.concat(toFrame({ type: 'pong' })))
    // The process has exited by the time its pipe is written to.
    const nodePath = fakeNode('late', `(sleep 0.2; cat ${frames}) 2>/dev/null &`)
    async function listen() {
      const heard = []
      const { promise, resolve } = Promise.withResolvers()
      spawnWorker(nodePath, 128, { onMessage: ({ type }) => heard.push(type), onExit: resolve, sizeLimit: () => 100 })
      // A worker's pipes keep no process alive.
      const alive = setInterval(() => {}, 1000)
      await promise.finally(() => clearInterval(alive))
      return [...heard]
    }
    assert.deepEqual(await listen(), ['pong'])
    const open = readdirSync('/dev/fd').length
    await Promise.all(Array.from({ length: 10 }, listen))
    await until(() => readdirSync('/dev/fd').length <= open)
  })
})

describe('Frames', () => {
  it('arrive whole, however the pipe splits them', () => {
    const [number, name] = [fc.nat(), fc.string({ unit: 'binary' })]
    const text = fc.string({ unit: 'grapheme', size: 'medium' })
    const buffer = fc.uint8Array().map(({ buffer }) => buffer)
    const bytes = fc.option(buffer, { nil: undefined })
    const of = (type, fields) =>
      fc.record({ type: fc.constant(type), id: number, text, bytes, ...fields }, { noNullPrototype: true })
    const call = { call: number, kind: name, provider: name, tool: name, spent: number, trace: name }
    const message = fc.oneof(
      of('log', { line: name }),
      of('reply', { call: number, form: name }),
      of('call', call),
      of('call', { ...call, modules: fc.array(name) }),
    )
    const property = fc.property(
      fc.array(message),
      fc.oneof(fc.integer({ min: 1, max: 20 }), fc.integer({ min: 1, max: 5000 })),
      (messages, step) => {
        const received = []
        const read = createFrameReader(
          (each) => received.push(each),
          () => Infinity,
        )
        const stream = Buffer.concat(messages.flatMap(toFrame))
        for (let at = 0; at < stream.length; at += step) read(stream.subarray(at, at + step))
        assert.deepEqual(received, messages)
      },
    )
    fc.assert(property, { seed: 5 })
  })
})
