"""Reading YAML that nobody would write."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner.records.errors import BadInput
from runner.records.task import Task
from runner.records.yaml_file import parse_yaml, validate

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(
    st.binary(max_size=60)
    | st.text(":-[]{}&*!|>#'\"\n a1", max_size=40).map(str.encode)
    | st.dictionaries(st.sampled_from(sorted(Task.model_fields)), values, max_size=6).map(
        lambda task: yaml.safe_dump(task).encode()
    )
)
def test_a_broken_task_gives_problems_that_name_the_file(content):
    with pytest.raises(BadInput) as raised:
        validate(Task, parse_yaml(content, "task.yaml"))
    assert {problem.file for problem in raised.value.problems} == {"task.yaml"}
