import numpy as np
import pytest

from driftsync.protocol.stopping import EarlyStopping, StoppingRule

RULE = StoppingRule(pass_steps=10, relative=0.0, absolute=0.01)


def run(losses, rule=RULE):
    """Two rounds a pass, where E is the pass's number. Returns the passes made and the one kept."""
    stopping = EarlyStopping(rule, None, 0)
    for number, loss in enumerate(losses, 1):
        assert stopping.pass_end == 10 * number
        assert stopping.update([(loss + 1, 1.0)], 10 * number - 4, np.array(-1)) is None
        slowest = 10 * number if number < len(losses) else None
        if (
            best := stopping.update(
                [(loss - 0.25, 3.0), (loss - 0.25, 1.0)], slowest, np.array(number)
            )
        ) is not None:
            assert stopping.passes.losses == pytest.approx(losses[:number])
            assert stopping.passes.kept_pass == best
            return number, best
        assert stopping.passes.kept_pass is None
        stopping = EarlyStopping(rule, stopping.passes, slowest)  # as after a restart
    raise AssertionError("it never ended")


def test_a_run_stops_after_twice_the_passes_to_its_last_gain_and_keeps_its_best():
    assert run([0.9, 0.5, 0.495, 0.6, 0.7, 0.1]) == (5, 3)


def test_gains_too_small_alone_add_up():
    assert run([0.5 - 0.006 * n for n in range(12)]) == (12, 12)
    assert run([0.5 - 0.001 * n for n in range(12)]) == (3, 3)


def test_a_relative_tolerance_follows_the_loss():
    losses = [0.9**n for n in range(30)]
    assert run(losses, StoppingRule(10, 0.05, 0.0)) == (30, 30)
    assert run(losses, StoppingRule(10, 0.5, 0.0)) == (3, 3)


def test_a_run_that_is_out_of_rows_goes_back_to_its_best_too():
    assert run([0.9, 0.5, 0.6]) == (3, 2)


def test_without_a_rule_nothing_is_kept_and_nobody_waits():
    stopping = EarlyStopping(None, None, 0)
    assert stopping.update([(1.0, 1.0)], None, np.zeros(1)) is None
    assert (stopping.passes, stopping.pass_end) == (None, 0)
