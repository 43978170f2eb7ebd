id: sketch
title: add subtracts
suite: drafts
eval_type: regression
language: python
repo: ../../../../sources/add
commit: eb35ae3f23a3e3dd40e0236954e232ea2df730d4
prompt: 'add(2, 3) should be 5.

  '
test:
- python3 -S check.py
hidden_files: hidden
reference_artifact:
  type: patch
  path: reference.patch
draft: true
setup:
- echo No compiler.; false
