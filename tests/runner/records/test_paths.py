"""The one rule for what is a test file."""

import pytest

from runner.records.paths import is_source, is_test

TESTS = ["tests/data.json", "lib/test_parser.c", "spec/helper.rb", "src/a.spec.ts", "x/a_test.go"]


@pytest.mark.parametrize("path", TESTS)
def test_tests(path):
    assert (is_test(path), is_source(path)) == (True, False)


@pytest.mark.parametrize("path", ["pkg/spec/calc.py", "src/latest.py", "src/click/testing.py"])
def test_source(path):
    assert (is_test(path), is_source(path)) == (False, True)
