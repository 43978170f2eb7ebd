commit: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
eval_type: regression
id: later
language: python
private: true
prompt: 'Mend add.

  '
reference_artifact:
  commit: cccccccccccccccccccccccccccccccccccccccc
  type: commit
repo: https://example.com/calc.git
suite: main
test:
- 'true'
title: A plain task
