import pytest

from tests.release import interface


def test_what_was_released_still_works():
    assert interface.breaks(interface.recorded(), interface.current()) == []


def test_nothing_is_public_by_accident():
    """If the addition is meant, record it with `python -m tests.release.freeze`."""
    assert interface.current() == interface.recorded()


@pytest.mark.parametrize(
    ("after", "problem"),
    [
        (["x", "k=1", "j=2", "*", "a=0", "b=0"], None),
        (["x", "k=2", "*", "a=0"], "has lost k=1"),
        (["x", "j=2", "k=1", "*", "a=0"], "another order"),
        (["x", "*", "k=1", "a=0"], "another order"),
        (["x", "k=1", "*", "a=0", "b"], "now needs b"),
        (["x", "k=1"], "has lost a=0"),
    ],
)
def test_a_break_is_told_from_an_addition(after, problem):
    found = interface.breaks({"dg.f": ["x", "k=1", "*", "a=0"]}, {"dg.f": after})
    assert problem in " ".join(found) if problem else not found
