commit: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
eval_type: regression
id: plain
language: python
prompt: 'Mend add.

  '
repo: https://example.com/calc.git
suite: main
test:
- 'true'
title: A plain task
