harnesses:
  asker:
    command: grep -q Plus {prompt_file} && printf 'def add(a, b):\n    return a +
      b\n' > calc.py || echo 'Which sign?'
    description: A script.
    tests_tasks: true
    use: command
  fixer:
    command: printf 'def add(a, b):\n    return a + b\n' > calc.py; grep -q NOTES
      {prompt_file} && touch NOTES; echo x > $EVALLAB_HOME/n
    description: A script.
    tests_tasks: true
    use: command
  judge:
    command: 'echo ''{"scope": {"score": 3, "reason": "Scripted."}, "logic": {"score":
      3, "reason": "Scripted."}, "reuse": {"score": 3, "reason": "Scripted."}, "style":
      {"score": 3, "reason": "Scripted."}}'''
    description: A script.
    tests_tasks: true
    use: command
  other:
    command: 'echo ''add = lambda a, b: a + b'' > calc.py'
    description: A script.
    tests_tasks: true
    use: command
