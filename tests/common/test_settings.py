from dataclasses import dataclass

import numpy as np
import pytest

from driftsync.common.errors import InputError, describe_error
from driftsync.common.parameters import parameter
from driftsync.common.settings import (
    BOOLEAN,
    COUNT,
    NONE,
    POSITIVE,
    ListOf,
    Number,
    OneOf,
    Settings,
    setting,
)


@dataclass(frozen=True)
class Options(Settings):
    period: int | None = setting(None, COUNT | NONE, "Minibatches in a round.")
    rate: float | str = setting("auto", POSITIVE | OneOf("auto"), "The learning rate.")
    steps: int = setting(10, Number(whole=True, least=1), "How long to train.")
    layers: tuple = setting((8,), ListOf(COUNT), "Each layer's width.")
    shuffle: bool = setting(True, BOOLEAN, "Shuffle the rows.")


def test_accepted_values_take_their_plain_types():
    options = Options(np.int8(3), np.float32(0.5), 1e6, [np.int64(4)], np.False_)
    assert repr(options) == "Options(period=3, rate=0.5, steps=1000000, layers=(4,), shuffle=False)"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("period", value) for value in (0, 1.0, True, "1")],
        *[("rate", value) for value in (0, float("nan"), float("inf"), None, "Auto", np.ones(2))],
        *[("steps", value) for value in (1.5, float("inf"))],
        *[("layers", value) for value in (8, [0], "8")],
        *[("shuffle", value) for value in (1, "yes", None)],
    ],
)
def test_a_refusal_names_the_setting_and_the_value(name, value):
    with pytest.raises(InputError, match=f"^{name} must be ") as caught:
        Options(**{name: value})
    assert str(caught.value).endswith(f" got {value!r}")


def test_a_misspelt_setting_gets_a_suggestion():
    with pytest.raises(TypeError, match="no setting 'perod'; did you mean period"):
        Options.from_keywords({"perod": 1})


def test_a_front_end_respells_only_the_marked_names_even_in_a_quoted_error():
    inner = InputError(f"column period needs {parameter('period', 2)}")
    outer = RuntimeError(f"site 0 failed: {inner}")
    outer.__cause__ = inner
    assert str(outer) == "site 0 failed: column period needs period=2"
    spelt = describe_error(outer, lambda name, value: f"<{name} {value}>")
    assert spelt == "site 0 failed: column period needs <period 2>"
