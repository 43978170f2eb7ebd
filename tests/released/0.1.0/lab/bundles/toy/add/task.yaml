id: add
title: add subtracts
suite: toy
eval_type: regression
language: python
repo: ../../../../sources/add
commit: cb5ae111091b28944ac020bae0bd9d10ea9f5222
prompt: 'add(2, 3) should be 5.

  '
test:
- run: python3 -S check.py && echo '<testsuite><testcase classname="calc" name="add"/></testsuite>'
    > out.xml && echo 5 > sum.txt
  junit: out.xml
  artifacts:
  - sum.txt
hidden_files: hidden
reference_artifact:
  type: patch
  path: reference.patch
controls:
- path: wrong.patch
  expect: fail
