commit: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
draft: true
eval_type: regression
id: local
language: python
prompt: 'Mend add.

  '
repo: ../calc
success:
  max_files_changed: 0
suite: main
test:
- 'true'
title: A plain task
