archive:
  name: calc
  registry: pypi
  sha256: bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb
  version: '1.0'
baseline:
- make check
category: feature
commit: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
container: python:3.12
controls:
- expect: fail
  note: A product | is no sum.
  path: wrong.patch
- expect: pass
  path: other.patch
environment:
  COLOUR: 'no'
  ZONE: UTC
environment_path:
- bin
- tools
eval_type: capability
facts:
- id: sign
  match:
  - plus|minus
  - \bsign\b
  reply: 'Plus.

    Always.'
- id: name
  match:
  - name
  needed: false
  reply: Keep it.
failure_modes:
- spec_misread
- over_edit
fix_date: '2025-03-04'
fixed_in: '1.1'
hidden_files: hidden
id: full
language: python
licence: MIT
max_turns: 4
network: true
prompt: 'Mend this:


  ```python

  add(2, 3)

  ```

  '
protected_paths:
- Makefile
- tests/*
public_fix: true
reference_artifact:
  path: reference.patch
  type: patch
repo: https://example.com/calc.git
requires:
- git
- python3>=3.11
self_check:
- make quick
setup:
- make
- 'make install

  '
setup_files: setup
success:
  allowed_paths:
  - '*.py'
  forbidden_paths:
  - docs/
  max_files_changed: 2
suite: main
tags:
- sums
- signs
test:
- make check
- junit: out.xml
  run: make hidden
title: Marks *stay* <b>text</b> | in_a [title]
