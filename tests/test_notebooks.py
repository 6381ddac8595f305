"""Each notebook's code, at its small size, in this process and on the shared cluster."""

import io
import sys
from pathlib import Path

import dask
import matplotlib.pyplot as plt
import nbformat
import pytest
from nbformat import v4

from benchmarks import classic, peers
from notebooks.__main__ import FOLDER, tidy


@pytest.fixture
def run(cluster, monkeypatch):
    """Runs a notebook, draws its plots, and returns its variables."""
    plots = []

    def show():
        figure = plt.gcf()
        assert all(axes.has_data() for axes in figure.axes)
        figure.savefig(io.BytesIO(), format="raw", dpi=30)
        plots.append(figure)
        plt.close(figure)

    def run(number):
        (path,) = FOLDER.glob(f"{number}_*.ipynb")
        names = {"__name__": "__main__"}
        with dask.config.set({"scheduler-address": cluster.scheduler_address}):
            for cell in nbformat.read(path, as_version=4).cells:
                if cell.cell_type == "code":
                    exec(compile(cell.source, f"{path.name}, {cell.id}", "exec"), names)
        assert names["SMALL"] and plots
        return names

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", show)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("DRIFTSYNC_SMALL", "1")
    monkeypatch.chdir(FOLDER)
    return run


def test_the_overheard_run_follows_the_protocol(run):
    names = run(1)
    trace, k, key = names["trace"], names["SITES"], ["round", "subround"]
    assert (
        trace.increments.groupby(key)["amount"].sum()[trace.polls.set_index(key).index] > k
    ).all()
    following = trace.subrounds.assign(subround=trace.subrounds["subround"] - 1)
    both = trace.polls.merge(following, on=key)
    assert len(both) and list(both["psi_x"]) == pytest.approx(list(both["psi_y"]), rel=1e-4)
    assert (trace.drifts.groupby("round").size() == k).all()


def test_the_classic_experiment_scores_each_round_and_races_the_fastest_process(run):
    names = run(2)
    runs, fastest = names["runs"], names["alone"]["seconds"].min()
    assert set(runs["schedule"]) == {"norm", "ball", "once"}
    histories = runs["history"].dropna()
    assert len(histories) == 3 and all(history[-1]["accuracy"] > 0.7 for history in histories)
    assert list(runs["speed-up"] * runs["seconds"]) == pytest.approx([fastest] * len(runs))
    assert "| 1 | `ball`, 0.3 |" in classic.markdown(names["figures"])


def test_a_larger_threshold_or_period_sends_fewer_bytes(run):
    names = run(3)
    for points in names["stream"], names["digits"]:
        assert (points.groupby(["variant", "sync"])["MB"].diff().dropna() < 0).all()


def test_every_library_in_the_race_learns_the_rule(run):
    names = run(4)
    best = names["best"]
    assert len(best) == best["library"].nunique() == 5
    assert (best["accuracy"] > 0.85).all()
    block = peers.markdown({"settings": names["settings"].to_dict("records")})
    assert all(f"| {library} |" in block for library in best["library"])


def test_environments_are_raced_and_fgm_sends_less_than_averaging_every_step(run):
    names = run(5)
    assert {"DaskVectorEnv", "AsyncVectorEnv", "SyncVectorEnv"} <= set(names["rates"])
    assert names["reports"]["FGM"][0].bytes < names["reports"]["period of 1"][0].bytes


def test_a_killed_worker_loses_and_repeats_no_row(run):
    names = run(6)
    calm, killed = names["undisturbed"].figures, names["disturbed"].figures
    assert calm["sites lost"] == 0 < killed["sites lost"]
    assert (killed["rows in the model"], killed["rows repeated"]) == (names["ROWS"], 0)


def test_fine_tuning_shares_only_the_adapters(run, tmp_path, monkeypatch):
    """The model is a tiny one that is made here, so that nothing is downloaded."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "free", "call", "you"]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(tmp_path)
    monkeypatch.setenv("DRIFTSYNC_MODEL", str(tmp_path))
    names = run(7)
    assert names["report"].site_rows == {0: 10, 1: 10}
    assert len(names["together"].state()) == 2 * 2 * 8 * 16 + 2 * 17


def printing(**streams):
    outputs = [v4.new_output("stream", name=name, text=text) for name, text in streams.items()]
    cell = v4.new_code_cell(outputs=outputs, metadata={"execution": {}})
    return v4.new_notebook(cells=[cell])


def test_a_stored_notebook_keeps_no_warning_and_no_timing(capsys):
    tidy(notebook := printing(stdout="3/4 done", stderr="careful"))
    (cell,) = notebook.cells
    assert [output.text for output in cell.outputs] == ["3/4 done"] and not cell.metadata
    assert capsys.readouterr().err == "careful"


@pytest.mark.parametrize("text", ["tcp://localhost:8786", "at 127.0.0.1", str(Path(__file__))])
def test_an_output_with_a_path_or_an_address_is_refused(text):
    with pytest.raises(ValueError, match="a path or an address"):
        tidy(printing(stdout=text))
