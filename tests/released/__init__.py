"""What each release promised: a later one may gain, and never lose.

A folder named for a version holds what that release wrote, and is never edited. `record.py` makes
the next one. So that the source can move freely, these tests use only the installed command,
`evallab.api`, `evallab.cli.app`, entry points, files on disk and `tests.support`.
"""
