import html
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from driftsync.cli.report.scales import BUCKETS, scale_for, thin
from tests.cli.helpers import SIMULATED, contents, error_of, invoke, train
from tests.cli.report.helpers import copy_of, edit, page_of, rewrite_lines


@pytest.fixture
def run():
    return copy_of("version_1/run", "run")


@pytest.fixture
def policy():
    return copy_of("policy_1/ppo", "policy")


def charts(page):
    """The texts that each chart shows on hover, by its title."""
    found = {}
    for title, body in re.findall(r"<figure><h3>(.*?)</h3>(.*?)</figure>", page):
        points = re.search('data-points="(.*?)"', body)
        found[title] = [p[2] for p in json.loads(html.unescape(points[1]))] if points else []
    return found


def test_a_training_report_gives_the_figures_of_the_files(run):
    page = page_of(run)
    assert charts(page) == {
        "Loss": ["loss 0.5766\nat 0.558 ms, round 1", "loss 0.2632\nat 2.21 ms, round 2"],
        "Drift": ["drift 0.8759\nat 2.21 ms, round 2"],  # the warm-up has no zone
        "Rounds": ["rounds 1\nat 0.558 ms", "rounds 2\nat 2.21 ms"],
        "Bytes sent": ["sent 525 B\nat 0.558 ms, round 1", "sent 1.2 kB\nat 2.21 ms, round 2"],
    }
    words = " ".join(re.sub("<.*?>", " ", page.replace("<wbr>", "")).split())
    assert "accuracy 0.925 on 40 training rows" in words
    assert "east 52 32.5% north 32 20.0% west 76 47.5%" in words
    assert "no site was lost" in words and "safe_function ball" in words


def test_a_new_run_is_reported_and_its_directory_can_be_used_again():
    arguments = "late.csv", "--target", "late", *SIMULATED, "--passes", 1, "--out", "new"
    summary = train(*arguments)
    assert len(charts(page_of(Path("new")))["Rounds"]) == summary["rounds"]
    assert train(*arguments, "--resume")["rows"] == summary["rows"]
    page_of(Path("new"))
    assert train(*arguments)["rows"] == summary["rows"]
    assert not Path("new/report.html").exists()


def test_a_policy_report_has_returns_and_lag(policy):
    lines = [
        {"steps": 10, "seconds": 1, "episode_return": -5, "evaluation": None, "policy_lag": 1.5},
        {"steps": 20, "seconds": 2, "episode_return": 7, "evaluation": 9, "policy_lag": None},
    ]
    rewrite_lines(policy / "metrics.jsonl", lines)
    found = charts(page_of(policy))
    assert sorted(found["Return"]) == [
        "evaluation 9\nat 20 steps",
        "training -5\nat 10 steps",
        "training 7\nat 20 steps",
    ]
    assert found["Policy lag"] == ["lag 1.5\nat 1 s"]


def test_a_policy_report_needs_neither_torch_nor_gymnasium(policy):
    code = (
        "import sys; sys.modules.update(torch=None, gymnasium=None)\n"
        "from driftsync.cli.main import main; main(['report', 'policy'])"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
    assert charts((policy / "report.html").read_text(encoding="utf-8"))["Return"]


@pytest.mark.parametrize("n_lines", [0, 1])
def test_a_killed_policy_run_is_reported_up_to_its_last_whole_line(policy, n_lines):
    (policy / "result.json").unlink()
    rewrite_lines(policy / "metrics.jsonl", [{}] * n_lines)
    with (policy / "metrics.jsonl").open("a") as file:
        file.write('{"seconds": 3')
    page = page_of(policy)
    assert "still going, failed or was killed" in page and "no site was lost" not in page
    assert len(charts(page)["Rounds"]) == n_lines


@pytest.mark.parametrize(
    ("lines", "n_losses"),
    [
        ([], 0),
        ([{"seconds": 0, "drift": 0, "loss": 0}], 1),
        ([{"loss": None}] * 2, 0),
        ([{"loss": float("inf")}, {"loss": float("nan")}, {"loss": 1e300}, {"loss": 0}, {}], 3),
    ],
)
def test_few_rounds_and_missing_losses_are_drawn_as_far_as_they_go(run, lines, n_losses):
    rewrite_lines(run / "rounds.jsonl", lines)
    edit(run / "result.json", lambda r: r["summary"].update(score=None, interrupted=True))
    page = page_of(run)
    assert (len(charts(page)["Loss"]), len(charts(page)["Rounds"])) == (n_losses, len(lines))
    assert "was interrupted" in page and "not scored" in page
    assert not re.search(r"\b(nan|inf)\b", page)


def test_a_long_run_is_thinned_and_keeps_its_spike(run):
    lines = [{"round": i, "seconds": i, "loss": 9 if i == 1234 else 1} for i in range(3000)]
    rewrite_lines(run / "rounds.jsonl", lines)
    losses = charts(page_of(run))["Loss"]
    assert len(losses) < 600 and "loss 9\nat 20.6 min, round 1,234" in losses


def test_thinning_keeps_the_ends_and_every_lone_spike():
    random = np.random.default_rng(0)
    x, y = random.exponential(size=100_000).cumsum(), random.normal(size=100_000)
    spikes = np.arange(777, 100_000, 1500)
    y[spikes] = random.choice([-9, 9], len(spikes))
    kept = thin(x, y)
    assert len(kept) <= 2 * BUCKETS + 2 and {0, 99_999, *spikes} <= set(kept)


@pytest.mark.parametrize("unit", ["number", "count", "bytes", "seconds"])
def test_a_scale_holds_its_values_and_has_a_few_distinct_ticks(unit):
    random = np.random.default_rng(0)
    for _ in range(200):
        values = random.lognormal(random.uniform(-9, 20), random.uniform(0, 4), 5)
        values *= random.choice([1, -1]) if unit == "number" else 1
        scale = scale_for(values, unit, may_be_log=unit == "number")
        assert (np.abs(scale.place(values) - 50) <= 50.001).all()
        assert 2 <= len({label for _, label in scale.ticks}) == len(scale.ticks) <= 8


def test_faults_are_listed_by_the_name_of_the_site(run):
    lost = [{"site": 1, "cause": "its worker died", "rows_lost": True}]
    edit(run / "result.json", lambda r: r["report"].update(lost_sites=lost, coordinator_restarts=2))
    page = page_of(run)
    assert "Lost site north (rows were lost): its worker died" in page
    assert "restarted 2 times" in page


def test_urls_lose_their_passwords_and_queries(run):
    data = ["https://me:hush@127.0.0.1/a.csv?token=hush"]
    edit(run / "run.json", lambda r: r["tables"].update(data=data))
    page = page_of(run)
    assert "https://127.0.0.1/a.csv<" in page and "hush" not in page


def test_an_unfinished_run_is_an_error_or_a_warning_on_the_earlier_one(run):
    for directory in run, Path("first"):
        (directory / ".draft-1").mkdir(parents=True)
    assert "still going or was killed" in error_of(invoke("report", "first"))
    assert "A later run in this directory" in page_of(run)


@pytest.mark.parametrize("name", ["run.json", "result.json", "rounds.jsonl"])
@pytest.mark.parametrize("damage", ['{"round": ', "[]", "{}"])
def test_a_damaged_file_is_named(run, name, damage):
    (run / name).write_text(damage)
    assert name in error_of(invoke("report", run))
    assert not (run / "report.html").exists()


def test_a_missing_directory_and_a_newer_format_are_errors(policy):
    assert "no run directory" in error_of(invoke("report", "nowhere"))
    edit(policy / "run.json", lambda r: r.update(version=99))
    assert "upgrade driftsync" in error_of(invoke("report", policy))


def test_out_writes_elsewhere_and_never_over_the_run(run):
    before = contents(run)
    assert invoke("report", run, "--out", "r.html").stdout == "Wrote r.html\n"
    assert invoke("report", run, "--out", "-").stdout_bytes == Path("r.html").read_bytes()
    assert "file of the run" in error_of(invoke("report", run, "--out", run / "model.npz"))
    assert "can't write" in error_of(invoke("report", run, "--out", "no/r.html"))
    assert contents(run) == before
