from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from driftsync.coordinator import EnvFleet
from driftsync.workers import (
    ActionRepeat,
    AugmentEpisodes,
    ColourJitter,
    FlattenKeys,
    RandomShift,
    SelectChannels,
    Skills,
    TransformKeys,
)
from driftsync.workers.envs.recipes import recipe
from tests.workers.wrappers.helpers import BLOCKS, blocks, play

ACTIONS = [0, 1, 2, 1]


def pictures():
    space = blocks().observation_space["image"]
    return gym.wrappers.TransformObservation(blocks(), lambda seen: seen["image"], space)


def test_each_key_passes_through_its_own_stages_into_the_space_worked_out():
    stack = partial(gym.wrappers.FrameStackObservation, stack_size=2)
    stages = [lambda image: image[::2], {"name": "SelectChannels", "channels": "g"}, stack]
    env = TransformKeys(blocks(), {"image": stages, "state": lambda state: state.sum() / 2})
    assert env.observation_space == spaces.Dict(
        image=spaces.Box(0, 255, (2, 24, 48, 1), np.uint8),
        state=spaces.Box(-np.inf, np.inf, (), np.float64),
    )
    plain = play(blocks(), ACTIONS)
    for t, seen in enumerate(play(env, ACTIONS)):
        assert seen in env.observation_space
        pair = np.stack([plain[max(t - 1, 0)]["image"], plain[t]["image"]])
        assert np.array_equal(seen["image"], pair[:, ::2, :, 1:2])
        assert seen["state"] == plain[t]["state"].sum() / 2


def test_a_stage_may_bring_its_space_and_other_keys_stay():
    env = TransformKeys(blocks(), {"state": (lambda state: int(state[0, 0]), spaces.Discrete(6))})
    assert env.observation_space["state"] == spaces.Discrete(6)
    (seen,), (plain,) = play(env, []), play(blocks(), [])
    assert data_equivalence(seen, {"image": plain["image"], "state": int(plain["state"][0, 0])})


@pytest.mark.parametrize("keys", [None, ["state", "image"], ["state"]])
def test_keys_are_flattened_in_the_order_given_or_else_the_spaces(keys):
    env, order = FlattenKeys(blocks(), keys), keys or ["image", "state"]
    for seen, plain in zip(play(env, ACTIONS), play(blocks(), ACTIONS), strict=True):
        assert np.array_equal(seen, np.concatenate([plain[key].ravel() for key in order]))
        assert seen in env.observation_space
    assert env.observation_space.high[0] == (5 if keys else 255)


def test_a_space_that_is_not_sorted_keeps_its_order():
    inner = blocks()
    inner.observation_space = spaces.Dict(list(inner.observation_space.items())[::-1])
    env = FlattenKeys(SelectChannels(TransformKeys(inner, {"state": np.negative}), 0, "image"))
    assert play(env, [])[0][:8].tolist() == (-play(blocks(), [])[0]["state"]).ravel().tolist()


def test_channels_are_chosen_by_letter_or_number_along_any_axis():
    (image,) = play(pictures(), [])
    for env, expected in [
        (SelectChannels(pictures(), "bgr"), image[..., ::-1]),
        (SelectChannels(pictures(), 1), image[..., 1:2]),
        (SelectChannels(pictures(), [47, 0], axis=0), image[[47, 0]]),
    ]:
        assert np.array_equal(play(env, [])[0], expected)
        assert env.observation_space == spaces.Box(0, 255, expected.shape, np.uint8)


def offset(rng):
    added = rng.integers(256, dtype=np.uint8)
    return lambda image: np.add(image, added, out=image)


def offsets(env, seeds):
    """What was added in each episode, which must be one number for all its frames."""
    plain, found = pictures(), []
    for seed in seeds:
        (added,) = np.unique(np.subtract(play(env, ACTIONS, seed), play(plain, ACTIONS, seed)))
        found.append(int(added))
    assert env.np_random.bit_generator.state == plain.np_random.bit_generator.state
    return found


def test_an_augmentation_is_drawn_once_an_episode_from_the_seed_alone():
    env = AugmentEpisodes(pictures(), offset)
    first = offsets(env, [3, None, None, 4])
    assert len(set(first)) == 4
    assert offsets(env, [4, 3, None]) == [first[3], *first[:2]]
    assert offsets(AugmentEpisodes(pictures(), offset), [4]) == first[3:]
    assert first[0] != np.random.default_rng(3).integers(256, dtype=np.uint8)


def test_two_augmenting_wrappers_draw_different_numbers():
    (once,) = offsets(AugmentEpisodes(pictures(), offset), [0])
    twice = AugmentEpisodes(AugmentEpisodes(pictures(), offset), offset)
    assert offsets(twice, [0]) != [2 * once % 256]


def test_a_shift_is_any_crop_of_the_image_padded_with_its_edges():
    image = np.arange(20).reshape(4, 5)
    padded, rng = np.pad(image, 1, "edge"), np.random.default_rng(0)
    crops = {padded[i : i + 4, j : j + 5].tobytes() for i in range(3) for j in range(3)}
    assert {RandomShift(1)(rng)(image).tobytes() for _ in range(100)} == crops


@pytest.mark.parametrize("shape", [(6, 5, 3), (6, 5, 1), (6, 5)])
def test_colour_jitter_scales_brightness_contrast_and_saturation(shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    change = ColourJitter(0.5, 0.3, 0.9)(np.random.default_rng(1))
    bright, contrast, colour = np.random.default_rng(1).uniform([0.5, 0.7, 0.1], [1.5, 1.3, 1.9])
    expected = (image / 255 * bright - 0.5) * contrast + 0.5
    if shape[-1] == 3:
        grey = np.average(expected, 2, [299, 587, 114], keepdims=True)
        expected = grey + (expected - grey) * colour
    assert np.allclose(change(image / 255), expected.clip(0, 1), atol=1e-5)
    assert np.allclose(change(image), 255 * expected.clip(0, 1), atol=0.501)
    assert np.array_equal(ColourJitter(0, 0, 0)(np.random.default_rng(1))(image), image)


def test_a_snapshot_takes_every_wrapper_back_even_in_another_fleet(tmp_path):
    stages = [lambda image: image[::4], {"name": "FrameStackObservation", "stack_size": 3}]
    augmentations = [{"name": "RandomShift", "pixels": 3}, "ColourJitter", offset]
    wrappers = [
        {"name": "AugmentEpisodes", "augmentations": augmentations, "key": "image"},
        {"name": "SelectChannels", "channels": "rb", "key": "image"},
        {"name": "TransformKeys", "pipelines": {"image": stages}},
        {"name": "FlattenKeys", "keys": ["state", "image"]},
        "Skills",
    ]
    spec = {"id": BLOCKS, "max_episode_steps": 4, "wrappers": wrappers}

    def onwards(fleet):
        return [fleet.step((1, 0), 0) for _ in range(7)]

    with EnvFleet(spec, 1, backend="inline") as fleet, EnvFleet(spec, 1, backend="inline") as new:
        fleet.reset(seed=0)
        fleet.step((1, 0), 0)  # half of a script
        assert fleet.save(tmp_path)
        tried, expected = fleet.simulate((1, 0), 0), onwards(fleet)
        assert data_equivalence(tried, expected[0])
        for one in fleet, new:
            assert one.restore(tmp_path)
            assert data_equivalence(onwards(one), expected)


def test_gymnasium_rebuilds_the_wrappers_from_the_environments_spec():
    env = AugmentEpisodes(ActionRepeat(blocks(), 3), RandomShift(), "image")
    env = TransformKeys(SelectChannels(env, "r", "image"), {"state": np.negative})
    env, actions = Skills(FlattenKeys(env), scripts={1: iter([0, 1])}), [(1, 3), (0, 3)]
    assert data_equivalence(play(gym.make(env.spec), actions), play(env, actions))


def augmented(augmentation, make=pictures):
    return AugmentEpisodes(make(), augmentation).reset(seed=0)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: TransformKeys(pictures(), {"a": abs}), "need a Dict observation"),
        (lambda: TransformKeys(blocks(), [abs]), "a dict from keys to stages"),
        (lambda: TransformKeys(blocks(), {"img": abs}), r"no key 'img', only \['image', 'state'\]"),
        (lambda: TransformKeys(blocks(), {"state": [abs, str]}), "stage 1 of 'state'.*its results"),
        (lambda: TransformKeys(blocks(), {"image": "Grayscale"}), "mean GrayscaleObservation"),
        (lambda: play(TransformKeys(blocks(), {"image": np.unique}), []), "at first, now"),
        (lambda: FlattenKeys(blocks(), ["state", "state"]), "none twice"),
        (lambda: SelectChannels(blocks(), "r"), "give the image's key"),
        (lambda: SelectChannels(blocks(), "r", "state"), "a Box with 3 or 4 axes"),
        (lambda: SelectChannels(pictures(), "ra"), "letters of 'rgb', got 'ra'"),
        (lambda: SelectChannels(pictures(), []), "numbers from 0 to 2"),
        (lambda: SelectChannels(pictures(), 0, axis=3), "no axis 3"),
        (lambda: augmented("ColorJitter"), "did you mean ColourJitter"),
        (lambda: augmented(lambda rng: rng.random()), "must return a function of an image"),
        (lambda: augmented(lambda rng: lambda image: image / 2), "gave float64"),
        (lambda: augmented(ColourJitter, lambda: SelectChannels(pictures(), "rg")), "grey or RGB"),
        (lambda: ColourJitter()(np.random.default_rng(0))(np.full((2, 2), 9.0)), "from 0 to 1"),
        (lambda: ColourJitter(contrast=2), "contrast must be a number from 0 to 1, got 2"),
        (lambda: RandomShift(0.5), "pixels must be a whole number"),
        (lambda: recipe({"id": BLOCKS, "wrappers": ["RandomShift"]}), "no wrapper is called"),
        (lambda: recipe({"id": BLOCKS, "wrappers": "Skills"}), "must be a list"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()
