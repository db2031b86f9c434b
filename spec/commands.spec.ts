import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { quoteForWindows } from '../scripts/commands.mjs'

describe("A word of the scripts' commands, on Windows", () => {
  it('is quoted unless it is plain, so that cmd.exe neither splits nor expands it', () => {
    for (const [word, quoted] of [
      ['npm', 'npm'],
      ['C:\\isolet\\.node\\26', 'C:\\isolet\\.node\\26'],
      ['C:\\Users\\Ada Lovelace\\node.exe', '"C:\\Users\\Ada Lovelace\\node.exe"'],
      ['C:\\R&D (old)\\', '"C:\\R&D (old)\\\\"'],
      ['--include=dev', '"--include=dev"'],
      ['say "hi"', '"say ""hi"""'],
      ['%TEMP%', '""^%"TEMP"^%""'],
      ['', '""'],
    ])
      assert.equal(quoteForWindows(word), quoted)
  })
})
