sequence:
  conventions:
  - check: ls | grep NOTES
    comment: Please add *NOTES*.
    id: notes
  order:
  - plain
  - later
  team:
    commits: 2
    messages:
    - task: plain
      text: Hello.
    - convention:
        check: ls NEWS
        comment: Please add *NOTES*.
        id: notes
      round: 2
      task: later
      text: Use NEWS.
    until: dddddddddddddddddddddddddddddddddddddddd
