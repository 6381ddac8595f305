import numpy as np
import pandas as pd
import pytest

from driftsync.coordinator import load_run
from tests.cli.helpers import SIMULATED, error_of, invoke, train


@pytest.fixture
def table(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 1000))
    table = pd.DataFrame({"a": a, "b": b, "product": a * b, "sign": np.where(a * b > 0, "+", "x")})
    table.to_csv(tmp_path / "table.csv", index=False)
    return table


@pytest.mark.parametrize("target", ["sign", "product"])
def test_an_untuned_network_learns_what_no_line_can_and_loads_again(table, tmp_path, target):
    data = [tmp_path / "table.csv", "--target", target, "--features", "a,b"]
    summary = train(*data, "--model", "mlp", "--out", tmp_path / "run", *SIMULATED)
    assert summary["score"] > 0.93
    predicted, y = load_run(tmp_path / "run").predict(table), table[target]
    score = (
        np.mean(predicted == y)
        if target == "sign"
        else 1 - np.mean((predicted - y) ** 2) / np.var(y)
    )
    assert score == pytest.approx(summary["score"], abs=1e-4)


def test_a_networks_layers_can_be_chosen_and_its_mistakes_are_named(table, tmp_path):
    data = [tmp_path / "table.csv", "--target", "sign", "--model", "mlp", "--passes", 1, *SIMULATED]
    train(*data, "--param", "hidden_layer_sizes=[5,4]", "--out", tmp_path / "run")
    assert [len(layer) for layer in load_run(tmp_path / "run").estimator_.intercepts_] == [5, 4, 1]
    assert "solver must be" in error_of(invoke("train", *data, "--param", "solver=lbfgs"))
