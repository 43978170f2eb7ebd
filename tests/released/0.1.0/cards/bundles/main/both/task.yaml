commit: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
draft: true
eval_type: regression
fixed_in: '2.0'
id: both
language: python
private: true
prompt: 'Mend add.

  '
repo: https://example.com/calc.git
suite: main
test:
- 'true'
title: A plain task
