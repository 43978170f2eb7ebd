archive:
  name: calc
  registry: pypi
  sha256: bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb
  version: '1.0'
eval_type: regression
id: archived
language: python
prompt: 'Mend add.

  '
public_fix: true
repo: https://example.com/calc.git
suite: main
test:
- 'true'
timeout: 1
title: A plain task
