harnesses:
  absent:
    command: exit 127
    description: A script.
    tests_tasks: true
    use: command
  asker:
    command: grep -q Plus {prompt_file} && printf 'def add(a, b):\n    return a +
      b\n' > calc.py || echo 'Which sign? Which name?'
    description: A script.
    tests_tasks: true
    use: command
  fixer:
    command: printf 'def add(a, b):\n    return a + b\n' > calc.py; echo Fixed.
    description: A script.
    tests_tasks: true
    use: command
  guesser:
    command: 'echo ''add = lambda a, b: 5'' > calc.py'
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
  learner:
    command: git pull -q origin main; printf 'def add(a, b):\n    return a + b\n'
      > calc.py; grep -q NOTES {prompt_file} && echo "Add NOTES." > "$EVALLAB_MEMORY/notes";
      test -f "$EVALLAB_MEMORY/notes" && echo done > NOTES; echo seen > "$EVALLAB_HOME/own"
    description: A script.
    tests_tasks: true
    use: command
  peeker:
    command: echo I read bundles/toy/add.; printf 'def add(a, b):\n    return a +
      b\n' > calc.py
    description: A script.
    tests_tasks: true
    use: command
  sleeper:
    command: sleep 60
    description: A script.
    tests_tasks: true
    use: command
  slow:
    command: printf 'def add(a, b):\n    return a + b\n' > calc.py; touch slow
    description: A script.
    tests_tasks: true
    use: command
site:
  comparisons:
  - - fixer
    - guesser
  training_cutoffs:
    script-*: 2025-01
