// Markdown code fences. Asked only about text that the parser did not accept as a program.
import { blank } from './positions.ts'

export interface Fence {
  language: string
  /** Where the opening marker starts. */
  opensAt: number
  start: number
  end: number
}

const SCRIPT_LANGUAGE = /^(?:[cm]?[jt]s|[jt]sx|javascript|typescript|ecmascript|node(?:js)?)$/

export const isTypeScript = ({ language }: Fence): boolean => /^(?:[cm]?ts|typescript)/.test(language)

export const isScript = ({ language }: Fence): boolean => language === '' || SCRIPT_LANGUAGE.test(language)

/** As in CommonMark, but a fence may also open after a colon, or share its first or last line with code. */
export function findFences(text: string): Fence[] {
  const fences: Fence[] = []
  const opener = /(?:^|:)[ \t]*(`{3,}|~{3,})[ \t]*([\w+#-]*)(.*)/gm
  for (let match = opener.exec(text); match; match = opener.exec(text)) {
    const [whole, marker = '', word = '', rest = ''] = match
    const opensAt = match.index + whole.indexOf(marker)
    const language = word.toLowerCase()
    const lineEnd = opener.lastIndex
    const closesHere = rest.indexOf(marker)
    if (closesHere !== -1) {
      const named = SCRIPT_LANGUAGE.test(language)
      const start = named ? lineEnd - rest.length : opensAt + marker.length
      fences.push({ language: named ? language : '', opensAt, start, end: lineEnd - rest.length + closesHere })
      continue
    }
    const run = `${marker[0]}{${marker.length},}`
    const close = (pattern: string): RegExpExecArray | null =>
      Object.assign(new RegExp(pattern, 'gm'), { lastIndex: lineEnd }).exec(text)
    const closer = close(`^[ \\t]*${run}[ \\t]*$`) ?? close(`(?<!${marker[0]})${run}[ \\t]*$`)
    fences.push({ language, opensAt, start: lineEnd, end: closer?.index ?? text.length })
    opener.lastIndex = closer ? closer.index + closer[0].length : text.length
  }
  return fences
}

/** The fence's code, where it stood in the text. */
export const codeOf = (text: string, { start, end }: Fence): string =>
  blank(text.slice(0, start)) + text.slice(start, end).replace(/^\n#!.*/, blank)
