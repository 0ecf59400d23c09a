import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { noticesFor } from '../../scripts/build/notices.js'

const manifest = (name, more = {}) => JSON.stringify({ name, version: '1.0.0', license: 'MIT', ...more })
const licensed = (name, folder = name) => ({
  [`${folder}/package.json`]: manifest(name),
  [`${folder}/LICENSE`]: `The licence of ${name}`,
})

/** The notices for a bundle that holds outer/index.js, given these files in node_modules. */
function noticesWith(files) {
  const root = mkdtempSync(join(tmpdir(), 'stalebound-notices-'))
  onTestFinished(() => rmSync(root, { recursive: true }))
  for (const [path, text] of Object.entries({ ...licensed('outer'), 'outer/index.js': '', ...files })) {
    const file = join(root, 'node_modules', path)
    mkdirSync(dirname(file), { recursive: true })
    if (text !== undefined) writeFileSync(file, text)
  }
  return noticesFor(['src/index.ts', join(root, 'node_modules/outer/index.js')])
}

test('quotes licence files, NOTICE files and the notices in comments, each once', () => {
  const block = '/*\n * Copyright 2001 A\n * All rights reserved.\n */'
  const lines = '// Copyright (c) 2013 B\n// Permission is granted.'
  const notices = noticesWith({
    'outer/NOTICE.txt': 'Made with C',
    'outer/index.js': `${block}\nrun()\n// Adds one.\nrun()\n${lines}\nrun()\n${block}`,
  })
  for (const text of ['The licence of outer', 'Made with C', block, lines])
    expect(notices.split(text)).toHaveLength(2)
  expect(notices).not.toContain('Adds one')
})

test('covers the packages that a package may have bundled into itself', () => {
  const notices = noticesWith({
    'outer/package.json': manifest('outer', { dependencies: { inner: '1' } }),
    'outer/index.js': '// node_modules/.pnpm/x/node_modules/@scope/named/index.js\nrun()',
    ...licensed('inner', 'outer/node_modules/inner'),
    'outer/node_modules/inner/package.json': manifest('inner', {
      dependencies: { innermost: '1', outer: '1' },
    }),
    ...licensed('innermost'),
    ...licensed('@scope/named'),
    ...licensed('unused'),
  })
  expect(notices.match(/(?<=The licence of ).*/g)).toEqual(['@scope/named', 'inner', 'innermost', 'outer'])
})

test.each([
  [{ 'outer/LICENSE': undefined, 'outer/NOTICE': 'Not a licence' }, 'outer has no licence file'],
  [{ 'outer/LICENSE': '\n' }, 'outer has no licence file'],
  [{ 'outer/index.js': '//#region node_modules/absent/index.js' }, 'may hold code from absent'],
  [
    {
      'outer/package.json': manifest('outer', { dependencies: { bare: '1' } }),
      'bare/package.json': manifest('bare'),
    },
    'bare has no licence file',
  ],
])('a missing licence is an error: %j', (files, message) => {
  expect(() => noticesWith(files)).toThrow(message)
})
