"""A seeded share of `./run faults`."""

from pathlib import Path

from sweep import sweep


def test_each_fault_ends_in_a_clear_error_or_the_right_result(treadle):
    trials = list(sweep(Path(treadle.path).parent, most=20))
    assert len(trials) > 1000
    assert [trial for trial in trials if trial[2]] == []
