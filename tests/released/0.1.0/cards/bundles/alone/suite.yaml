sequence:
  order:
  - plain
  - full
  rounds: 1
