from types import SimpleNamespace

import numpy as np
import pytest

from driftsync.workers.rl.replay import Replay, Transitions, compressed, expanded


def numbered(first, n):
    numbers = np.arange(first, first + n)
    return Transitions({"n": numbers}, numbers[:, None], numbers / 2, numbers / 4, {"n": -numbers})


def priority(errors, alpha):
    return (np.abs(errors) + 1e-4) ** alpha


@pytest.mark.parametrize("seed", range(12))
def test_the_latest_transitions_are_drawn_in_proportion_to_their_latest_priorities(seed):
    rng = np.random.default_rng(seed)
    capacity, alpha = int(rng.integers(1, 40)), rng.choice([0, 0.6, 1])
    replay, errors = Replay(capacity, alpha), np.zeros(0)
    for _ in range(8):
        fresh = rng.normal(size=rng.integers(1, 25))
        replay.add(numbered(len(errors), len(fresh)), fresh)
        errors = np.append(errors, fresh)
        keys = np.unique(rng.integers(len(errors), size=5))  # some are overwritten by now
        errors[keys] = rng.normal(size=len(keys))
        replay.update(keys, errors[keys])
        wanted = priority(errors, alpha)
        wanted[:-capacity] = 0
        sample = replay.sample(2000, rng)
        assert len(replay) == min(capacity, len(errors))
        assert sample.mass == pytest.approx(wanted.sum()) == replay.mass
        np.testing.assert_allclose(sample.priorities, wanted[sample.keys])
        # One draw from each equal stretch leaves a count less than 2 from its expectation.
        counts = np.bincount(sample.keys, minlength=len(errors))
        assert np.abs(counts - 2000 * wanted / wanted.sum()).max() < 2
        seen, actions, sums, discounts, following = sample.transitions
        for column in seen["n"], actions[:, 0], sums * 2, discounts * 4, -following["n"]:
            assert column.tolist() == sample.keys.tolist()


def test_single_draws_follow_the_priorities_too():
    replay, rng, errors = Replay(5, 1), np.random.default_rng(0), np.array([1, 2, 3, 4.0])
    replay.add(numbered(0, 4), errors)
    keys = [replay.sample(1, rng).keys[0] for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(keys) / 2000, errors / 10, atol=0.03)


@pytest.mark.parametrize("random", [0.0, 0.5, np.nextafter(1, 0)])
def test_rounding_never_draws_an_empty_place(random):
    rng, extreme = np.random.default_rng(0), SimpleNamespace(random=lambda n: np.full(n, random))
    for _ in range(200):
        n = rng.integers(1, 200)
        replay = Replay(n + rng.integers(100), 1)
        replay.add(numbered(0, n), 10 ** rng.uniform(-8, rng.choice([0, 18]), n))
        sample = replay.sample(rng.integers(1, 50), extreme)
        assert sample.priorities.min() > 0
        assert sample.transitions.observations["n"].tolist() == sample.keys.tolist()


@pytest.mark.parametrize("error", [np.nan, np.inf])
def test_an_error_that_is_not_finite_is_refused(error):
    with pytest.raises(FloatingPointError, match="rewards for NaN"):
        Replay(4, 0.6).add(numbered(0, 2), np.array([1, error]))


def test_images_shrink_in_the_replay_and_come_back_exactly():
    rng = np.random.default_rng(0)
    images = np.zeros((6, 64, 64, 3), np.uint8)
    for i, image in enumerate(images):
        image[i : i + 8, 20:28] = rng.integers(256, size=(8, 8, 3))
    seen = {"image": images, "more": (rng.normal(size=(6, 100)), np.arange(6))}
    packed = compressed(seen)
    assert sum(map(len, packed["image"])) < images.nbytes / 10
    assert packed["more"][1] is seen["more"][1]
    replay = Replay(8, 0.6)
    replay.add(numbered(0, 6)._replace(observations=packed, following=packed), np.ones(6))
    sample = replay.sample(9, rng)
    back = expanded(sample.transitions.observations, seen)
    np.testing.assert_array_equal(back["image"], images[sample.keys], strict=True)
    for found, wanted in zip(back["more"], seen["more"], strict=True):
        np.testing.assert_array_equal(found, wanted[sample.keys], strict=True)
