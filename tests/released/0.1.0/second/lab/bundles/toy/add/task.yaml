id: add
title: add subtracts
suite: toy
eval_type: regression
language: python
repo: ../../../../sources/add
commit: eb35ae3f23a3e3dd40e0236954e232ea2df730d4
prompt: 'add(2, 3) should be 5.

  '
test:
- test ! -e slow || sleep 2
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
fix_date: '2025-03-04'
