id: ask
title: add subtracts
suite: toy
eval_type: regression
language: python
repo: ../../../../sources/ask
commit: e7c75d1fbf2f3ddd8f695a77bc929540a0a8e1c3
prompt: 'add(2, 3) should be 5.

  '
test:
- python3 -S check.py
hidden_files: hidden
reference_artifact:
  type: patch
  path: reference.patch
facts:
- id: sign
  match:
  - sign
  reply: Plus.
