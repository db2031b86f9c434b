// A REST API as a server behind the gateway.
import { parse as parseYaml } from 'yaml'
import type { Api } from './cli-mcp-config-entry.ts'
import { readText } from './cli-mcp-config-file.ts'
import type { Provider } from './index.ts'
import { openApiProvider } from './openapi.ts'

async function readDocument(file: string): Promise<object> {
  const text = readText(file)
  try {
    // YAML would read JSON too, but takes many seconds over a large API.
    return /\.json$/i.test(file) ? JSON.parse(text) : parseYaml(text, { merge: true, maxAliasCount: -1 })
  } catch (error) {
    throw new Error(`Could not read ${file}: ${(error as Error).message.split('\n')[0]}`)
  }
}

export const apiProvider = async (name: string, { file, baseUrl, headers }: Api): Promise<Provider> =>
  openApiProvider(name, await readDocument(file), { baseUrl, headers })
