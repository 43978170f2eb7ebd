"""Secrets are redacted by value and by shape, and nothing else is."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.records.redaction import Redactor


@given(st.text(max_size=20), st.text('ab"\\/ é', min_size=8, max_size=14), st.text(max_size=20))
def test_a_known_secret_is_redacted_also_inside_json(before, secret, after):
    redactor = Redactor([secret])
    assert secret not in redactor.text(before + secret + after)
    assert json.dumps(secret)[1:-1] not in redactor.text(json.dumps(before + secret + after))


@pytest.mark.parametrize(
    "text",
    [
        "sk-" + "ant-api03-" + "Ab1" * 20,
        "ghp_" + "aB3" * 12,
        "AIza" + "Sy9" * 12,
        "AKIA" + "Q7" * 8,
    ],
)
def test_a_secret_is_redacted_by_its_shape(text):
    assert Redactor().text(f"key={text};") == "key=[redacted];"


def test_ordinary_code_is_left_alone():
    code = "task-runner-configuration-with-long-name = risk-assessment-2024-final-version\n"
    assert Redactor().text(code) == code
