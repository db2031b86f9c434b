// Tools are registered through a minimal in-process UTCP protocol. Failures arrive as a last log line.
import { CodeModeUtcpClient } from '@utcp/code-mode'
import { CallTemplateSerializer, CommunicationProtocol } from '@utcp/sdk'
import { asBody, DEFAULTS } from '../lib/adapter-kit.mjs'

const TEMPLATE = { name: 'tools', call_template_type: 'in-process' }
const FAILED = '[ERROR] Code execution failed: '

async function createClient(tools) {
  const same = (value) => value
  CallTemplateSerializer.registerCallTemplate(TEMPLATE.call_template_type, { toDict: same, validateDict: same }, true)
  const schema = { type: 'object' }
  const describe = (name) => ({
    name,
    description: name,
    tags: [],
    inputs: schema,
    outputs: schema,
    tool_call_template: TEMPLATE,
  })
  CommunicationProtocol.communicationProtocols[TEMPLATE.call_template_type] = {
    registerManual: async (_client, manualCallTemplate) => ({
      manualCallTemplate,
      manual: { utcp_version: '1.0.0', manual_version: '1.0.0', tools: Object.keys(tools).map(describe) },
      success: true,
      errors: [],
    }),
    callTool: (_client, name, arg) => tools[name.split('.').pop()](arg),
  }
  const client = await CodeModeUtcpClient.create()
  await client.registerManual({ ...TEMPLATE })
  return client
}

export async function start(options) {
  const { timeoutMs, memoryMb } = { ...DEFAULTS, ...options }
  const clients = new WeakMap()
  return {
    async run(code, tools, { raw } = {}) {
      if (!clients.has(tools)) clients.set(tools, createClient(tools))
      const client = await clients.get(tools)
      const { result, logs } = await client.callToolChain(asBody(code, raw), timeoutMs, memoryMb)
      return logs.at(-1)?.startsWith(FAILED) ? { error: logs.pop().slice(FAILED.length), logs } : { result, logs }
    },
    async close() {},
  }
}
