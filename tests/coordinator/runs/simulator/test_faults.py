import pytest

from benchmarks.simulated_faults import measure, simulate
from driftsync.protocol.coordinator import Coordinator
from driftsync.protocol.site import Site


def test_through_any_faults_a_run_ends_with_the_guarantee_kept_and_each_row_once():
    struck = measure(200)["by kind"]
    for fault in ("kill", "stall", "freeze", "cut off", "coordinator"):
        for phase in ("GATHERING", "WARM-UP", "TRAINING", "POLLING", "COLLECTING"):
            assert struck[f"{fault} in {phase}"] > 0


@pytest.mark.parametrize("bits", [8, 4])
def test_with_compression_a_run_ends_with_the_guarantee_kept_and_its_rows_counted(bits):
    def check(simulation, shares):
        """Rounding blurs the ledger, so a row's mark need only be nearer one than none."""
        commit = simulation.coordinator.commit
        for site, share in enumerate(shares):
            if share and site not in simulation.given_up:
                assert commit.marks[site].rows == len(share)
                assert commit.estimate[1:][share].min() > 0.5 / len(shares)

    for seed in range(50):
        simulate(seed, check, bits=bits)


def test_a_finished_site_gives_its_start_to_a_coordinator_that_has_none():
    assert simulate(6684).coordinator.commit.rows == 15


def test_a_seed_replays_its_trace():
    assert simulate(7).trace == simulate(7).trace != simulate(8).trace


def test_the_check_fails_if_a_site_does_not_go_back_for_a_new_coordinator(monkeypatch):
    admit = Site._admit

    def stubborn(site, order):
        mark = site.mark
        notices = admit(site, order)
        site.mark = site.in_estimate = max(mark, site.mark)
        return notices

    monkeypatch.setattr(Site, "_admit", stubborn)
    with pytest.raises(AssertionError, match=r"rows are in E(.|\n)*FAULT(.|\n)*replay it with"):
        measure(200)


def test_the_check_fails_if_commits_lag_behind_a_source_that_cannot_replay(monkeypatch):
    monkeypatch.setattr(Coordinator, "needs_every_commit", False)
    with pytest.raises(AssertionError, match="rows are in E"):
        for seed in [380, *range(400)]:  # few seeds show it; the first is known to
            simulate(seed)
