private: true
workspace:
  commit: eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee
  repo: https://example.com/lent.git
  setup:
  - make shared
