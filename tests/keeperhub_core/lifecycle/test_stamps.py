"""A moment as the journal stores it, read by clocks that disagree."""

import pytest

from keeperhub_core import ConfigurationError
from keeperhub_core._shared import parse_period
from keeperhub_core._values.time import Stamp, as_datetime, greatest_age


@pytest.mark.parametrize(("server", "earliest"), [(None, 100), (50, 51), (150, 100)])
def test_the_earliest_time_allows_for_the_second_that_the_server_rounds_off(server, earliest):
    assert Stamp(100, 0, "ours", server).earliest == earliest


def test_another_clients_monotonic_clock_adds_nothing_to_an_age():
    assert greatest_age(Stamp(100, 0, "theirs"), Stamp(100, 500, "ours")) == 0


def test_a_time_is_given_in_utc():
    assert as_datetime(0).isoformat() == "1970-01-01T00:00:00+00:00"


@pytest.mark.parametrize("name", ["since", "until"])
def test_a_period_that_is_given_as_text_is_refused_by_its_arguments_name(name):
    with pytest.raises(ConfigurationError, match=f"^{name} must be a date"):
        parse_period(**{"since": None, "until": None, name: "2027-01-31"})
