import pytest

from driftsync.coordinator.tables.trials import Schedule, Trial
from driftsync.coordinator.tables.verdict import ScheduleResult, default_tolerance, judge


def fgm(score, sent, error=0.0, threshold=0.2):
    return ScheduleResult(Schedule("fgm", threshold), score, error, sent, 1)


def period(steps, score, error=0.0):
    return ScheduleResult(Schedule("periodic", period=steps), score, error, 6400 / steps, 1)


def once(score):
    return ScheduleResult(Schedule("once"), score, 0.0, 10, 1)


FIXED = [period(1, 0.90), period(4, 0.90), period(16, 0.88), period(64, 0.86), once(0.5)]


def test_the_cheapest_good_threshold_wins_by_the_interpolated_saving():
    cheap = fgm(0.895, 100)
    verdict = judge([fgm(0.9, 900, threshold=0.1), cheap, fgm(0.8, 20, threshold=1), *FIXED], 0.01)
    assert (verdict.answer, verdict.choice) == ("fgm", cheap)
    assert verdict.saving == pytest.approx(8)  # 0.89 is halfway from 400 to 1,600 bytes


def test_a_lead_within_the_noise_is_no_win():
    assert judge([fgm(0.9, 100), *FIXED], 0.001).answer == "fgm"
    verdict = judge([fgm(0.9, 100, error=0.025), *FIXED], 0.001)
    assert (verdict.answer, verdict.choice) == ("periodic", FIXED[3])


def test_a_gap_between_the_periods_is_no_win():
    assert judge([fgm(0.9, 700), *FIXED], 0.01).answer == "periodic"


def test_one_average_is_chosen_when_it_is_within_the_tolerance():
    results = [fgm(0.9, 100), *FIXED[:-1], once(0.897)]
    assert judge(results, 0.005).answer == "once"
    assert judge(results, 0.001).answer == "fgm"


def test_a_period_is_chosen_when_no_threshold_is_good():
    verdict = judge([fgm(0.8, 20), *FIXED], 0.01)
    assert (verdict.answer, verdict.choice, verdict.saving) == ("periodic", FIXED[1], None)


@pytest.mark.parametrize("only", [period(1, 0.9), period(64, 0.86)])
def test_too_few_periods_leave_it_unclear(only):
    assert judge([fgm(0.9, 100), only, once(0.5)], 0.01).answer == "unclear"


def test_fgm_wins_if_no_period_is_as_good():
    verdict = judge([fgm(0.95, 100), *FIXED], 0.01)
    assert (verdict.answer, verdict.saving) == ("fgm", None)


def test_the_tolerance_grows_on_few_rows_and_takes_an_errors_units():
    assert default_tolerance([once(0.9)], "accuracy", 10**6) == 0.005
    assert default_tolerance([once(0.9)], "accuracy", 100) == 0.05
    assert default_tolerance([once(-200), once(-900)], "neg_mean_absolute_error", 10**6) == 1


def test_a_result_has_the_means_and_the_standard_error():
    result = ScheduleResult.of(Schedule("once"), [Trial(0.8, 10, 1), Trial(0.9, 30, 3)])
    assert (result.score, result.error, result.bytes) == pytest.approx((0.85, 0.05, 20))
