import pytest

from benchmarks.audit import AUDITS, TIGHT, epsilon_lower_bound


@pytest.mark.parametrize("name", AUDITS)
def test_the_audit_never_shows_more_than_epsilon(name):
    assert epsilon_lower_bound(AUDITS[name], 1.0, 400, seed=0) <= 1.0


@pytest.mark.parametrize("name", TIGHT)
def test_the_same_audit_catches_half_the_noise(name):
    assert epsilon_lower_bound(AUDITS[name], 2.0, 800, seed=0) > 1.0
