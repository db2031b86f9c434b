// Markdown code fences. Asked only about text that the parser did not accept as a program.
import { blank } from './program-positions.ts'

export interface Fence {
  language: string
  /** Where the opening marker starts. */
  opensAt: number
  start: number
  end: number
}

const SCRIPT_LANGUAGE = /^(?:[cm]?[jt]s|[jt]sx|javascript|typescript|ecmascript|node(?:js)?)$/

/** Whatever else follows the language is a title or an attribute. */
const STARTS_CODE = /^\s+(?:const|let|var|return|await|async|function|import|export)\b/

export const isTypeScript = ({ language }: Fence): boolean => /^(?:[cm]?ts|typescript)/.test(language)

export const isScript = ({ language }: Fence): boolean => language === '' || SCRIPT_LANGUAGE.test(language)

/** As in CommonMark, but a marker may also share its line with prose or with code. */
export function findFences(text: string): Fence[] {
  const fences: Fence[] = []
  const opener =
    /(?:(?:^|:)[ \t]*|(?<!`)(?=`{3,}(?:[jt]s|javascript|typescript)\b))(`{3,}|~{3,})[ \t]*([\w+#-]*)(.*)/gim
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
    const closer = close(`^[ \\t]*${run}(?![\\w${marker[0]}])`) ?? close(`(?<!${marker[0]})${run}[ \\t]*$`)
    const start = STARTS_CODE.test(rest) ? lineEnd - rest.length : lineEnd
    // A lone marker at the very end closes a fence that the prompt opened.
    if (!closer && !word && fences.length === 0 && !text.slice(start).trim())
      fences.push({ language, opensAt, start: 0, end: opensAt })
    else fences.push({ language, opensAt, start, end: closer?.index ?? text.length })
    opener.lastIndex = closer ? closer.index + closer[0].length : text.length
  }
  return fences
}

/** The fence's code, where it stood in the text. */
export const codeOf = (text: string, { start, end }: Fence): string =>
  blank(text.slice(0, start)) + text.slice(start, end).replace(/^\n#!.*/, blank)
