"""A program needs no import but `evallab.api`."""

import evallab.api
from tests.released import surface


def test_every_class_that_the_api_leads_to_is_exported():
    reached = {name.partition(".")[0] for name in surface.api()} - {"evallab"}
    assert {"Bundle", "Catalog", "Runs", "Task"} <= reached
    assert reached <= set(evallab.api.__all__)
