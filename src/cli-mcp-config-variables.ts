// Fills in the variables of a config's strings.
import { homedir } from 'node:os'
import { basename, sep } from 'node:path'

export interface Scope {
  workspace: string
  env: Record<string, string | undefined>
  /** Hears each value that came from the environment. */
  onValue: (name: string, value: string) => void
  warn: (message: string) => void
}

const REFERENCE = /\$\{([^}]*)(\}?)|\$([A-Za-z_]\w*)/g
const VARIABLE = /^(?:env[:.])?([A-Za-z_][\w()]*)(?::-(.*))?$/s

function lookUp(inner: string, field: string, { workspace, env, onValue }: Scope): string {
  const known: Record<string, string> = {
    workspaceFolder: workspace,
    workspaceRoot: workspace,
    workspaceFolderBasename: basename(workspace),
    userHome: homedir(),
    pathSeparator: sep,
    '/': sep,
    $: '$',
  }
  if (Object.hasOwn(known, inner)) return known[inner] as string
  const [, name, fallback] = VARIABLE.exec(inner) ?? []
  if (name === undefined || fallback?.includes('${')) {
    const why = inner.startsWith('input:') ? 'which only an editor can ask for' : 'which is not understood here'
    const shown = /^\w+:[\w.:/~-]+$/.test(inner) ? inner : '…'
    throw new Error(`Its ${field} has \${${shown}}, ${why}. Put the value in a variable, and write \${NAME}.`)
  }
  const found = Object.hasOwn(env, name) ? env[name] : undefined
  const value = found || (fallback ?? found)
  if (value === undefined) throw new Error(`Its ${field} needs the environment variable ${name}, which is not set.`)
  onValue(name, value)
  return value
}

/** Throws for a reference that would otherwise be sent as it is written. */
export function expand(text: string, field: string, scope: Scope): string {
  return text.replace(REFERENCE, (whole, inner: string, end: string, bare: string | undefined, at: number) => {
    if (bare === undefined) {
      if (end) return lookUp(inner, field, scope)
      throw new Error(`Its ${field} has a \${ that is not closed. Write \${$} for a dollar sign.`)
    }
    // Neither `pa$sword` nor `?$filter=` is likely to be meant as a variable.
    const isName = bare === bare.toUpperCase() || Object.hasOwn(scope.env, bare) || /^$|[\s=]/.test(text[at - 1] ?? '')
    if (isName)
      throw new Error(
        `Its ${field} has a bare $${bare}. Write \${${bare}} for the variable, or \${$} for a dollar sign.`,
      )
    // The word is not shown, since it may be part of a password.
    scope.warn(
      `Its ${field} has a $ before a word, which is sent as it is. Write \${name} for a variable, or \${$} for a dollar sign.`,
    )
    return whole
  })
}
