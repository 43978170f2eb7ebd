eval_type: regression
id: lent
language: python
prompt: 'Mend add.

  '
setup:
- make own
suite: closed
test:
- 'true'
title: A plain task
