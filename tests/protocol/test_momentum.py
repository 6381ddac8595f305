import numpy as np
import pytest

from driftsync.protocol import messages as m
from driftsync.protocol import vectors
from driftsync.protocol.momentum import Momentum
from tests.protocol.test_machines import E, coordinator, drift, notice


def test_steps_follow_nesterovs_formula_and_leave_buffers_alone():
    momentum = Momentum(0.5)
    steps = [momentum.step(np.ones(2), 1, push).tolist() for push in (True, True, False, True)]
    assert steps == [[1.5, 1], [1.75, 1], [1, 1], [1.5, 1]]


def close_round(machine, **stamp):
    machine.receive(notice(m.Increment, 0, 3, **stamp))
    for site in (0, 1):
        machine.receive(notice(m.Fs, site, 1.0, **stamp))
    machine.receive(drift(0, [3.0, 0.0], **stamp))
    return machine.receive(drift(1, [-1.0, 0.0], **stamp))


def test_e_is_pushed_but_only_the_mean_drift_travels():
    closed, initialize = close_round(coordinator(momentum=0.5))
    assert (closed.commit.estimate - E).tolist() == [1.5, 0]
    assert vectors.unpack(initialize.estimate).tolist() == [1, 0]
    assert initialize.pushed


@pytest.mark.parametrize("why", ["sync", "stop", "last round", "nobody trained"])
def test_some_rounds_end_with_the_plain_mean(why):
    machine = coordinator(momentum=0.5)
    if why == "sync":
        machine.sync(1)
    if why == "stop":
        machine.stop()
    status = m.Status.DONE if why == "last round" else m.Status.ACTIVE
    close_round(machine, status=status, steps=int(why != "nobody trained"))
    assert (machine.estimate - E).tolist() == [1, 0]
