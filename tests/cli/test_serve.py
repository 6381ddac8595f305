"""``driftsync serve``, and opening a run that is still going."""

import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from driftsync.coordinator import load_run
from driftsync.coordinator.tables.served import FollowedRun, ServedModel
from tests.cli.helpers import COMMAND, SIMULATED, error_of, invoke, orders, train
from tests.cli.test_processes import running
from tests.cli.test_resume import LATE, STEPWISE, interrupt_after
from tests.cli.test_watch import FOLLOW, PIPES, add_orders, detach, there  # noqa: F401
from tests.clusters import eventually

ORDER = {"km": 800, "kg": 21.5, "depot": "west"}


@contextmanager
def serving(*arguments, **options):
    """Yields the port. The server must end quietly when it is told to."""
    command = [*COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with running(*command, **PIPES, **options) as process:
        line = process.stdout.readline()
        assert line.startswith("Serving"), process.communicate()
        yield int(line.rpartition(":")[2])
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate()[1] and process.returncode == 0


def ask(port, body=None, path="/predict", **headers):
    body = body if isinstance(body, bytes | None) else json.dumps(body)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
    return response.status, text if path == "/metrics" else json.loads(text)


def metrics_of(port):
    families = text_string_to_metric_families(ask(port, path="/metrics")[1])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    orders().drop(columns="minutes").to_csv(folder / "late.csv", index=False)
    train(folder / "late.csv", "--target", "late", "--out", folder / "run")
    with serving(folder / "run") as port:
        yield port, load_run(folder / "run")


@pytest.mark.parametrize("n_rows", [0, 1, 2000])
def test_its_answers_are_the_saved_models(finished, n_rows):
    port, model = finished
    table = orders(n_rows, seed=3)
    table.loc[::5, "kg"] = table.loc[::7, "depot"] = None
    status, answer = ask(port, table.to_json(orient="records").encode())
    assert (status, answer["round"], answer["classes"]) == (
        200,
        model.report_.rounds,
        ["no", "yes"],
    )
    assert answer["predictions"] == model.predict(table).tolist()
    assert np.reshape(answer["probabilities"], (-1, 2)) == pytest.approx(model.predict_proba(table))
    assert ask(port, path="/health") == (200, {"status": "ok", "round": model.report_.rounds})


def test_cells_may_be_spelt_as_in_a_file(finished):
    spelt = {"KM": "800", "kg": " 21.50", "depot": "west ", "other": [1]}
    assert ask(finished[0], [spelt]) == ask(finished[0], [ORDER])


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "isn't JSON"),
        (b"[" * 100_000, 400, "isn't JSON"),
        (pickle.dumps([ORDER]), 400, "isn't JSON"),
        (ORDER, 400, "array of records"),
        ([ORDER, 7], 422, "record 2: it must be an object"),
        ([{"km": 1, "kgs": 2, "depot": "west"}], 422, "no column 'kg'; nearest: 'kgs'"),
        (
            [ORDER, ORDER | {"km": "far"}],
            422,
            "record 2, column 'km': 'far' is not plainly a number",
        ),
        ([ORDER | {"km": 10**400}], 422, "column 'km': the value is infinite"),
        ([ORDER | {"depot": {"a": 1}}], 422, "column 'depot': a cell must be"),
        (b" " * 4_000_001, 413, "4.0 MB at most"),
        (None, 405, "POST /predict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_its_cause(finished, body, status, cause):
    before = metrics_of(finished[0]).get(("driftsync_requests_total", str(status)), 0)
    found, answer = ask(finished[0], body)
    assert found == status and cause in answer["error"]
    assert metrics_of(finished[0])["driftsync_requests_total", str(status)] == before + 1


def test_requests_that_are_answered_together_get_what_each_would_alone(finished):
    served = ServedModel(finished[1])
    plain = [[ORDER], [], [ORDER | {"km": 5}, ORDER | {"depot": None}]]
    spelt = [[ORDER | {"km": value}] for value in ("1,5", "1.234", 6.125, True, "1.234.567")]
    for requests in plain, [*plain, [{"km": 1}]], spelt, [*spelt, [ORDER | {"km": "1,234"}]]:
        alone = [served.answer_each([request])[0] for request in requests]
        assert list(map(str, served.answer_each(requests))) == list(map(str, alone))


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_comes(finished):
    head = b"POST /predict HTTP/1.1\r\nHost: x\r\n"
    chunks = b"Transfer-Encoding: chunked\r\n\r\n" + (b"10000\r\n" + b" " * 65536 + b"\r\n") * 63
    for rest in b"Content-Length: 9999999999\r\n\r\n", chunks:
        with socket.create_connection(("127.0.0.1", finished[0])) as connection:
            connection.sendall(head + rest)
            assert b" 413 " in connection.recv(100)
    assert ask(finished[0], [ORDER], **{"Content-Encoding": "gzip"})[0] == 415


def test_a_token_guards_all_but_the_health_check():
    train("minutes.csv", "--target", "minutes", "--model", "linear", "--out", "run")
    with serving("run", env=os.environ | {"DRIFTSYNC_TOKEN": "sesame"}) as port:
        assert ask(port, [ORDER])[0] == ask(port, path="/metrics")[0] == 401
        assert ask(port, [ORDER], Authorization="Bearer sésame")[0] == 401
        assert ask(port, path="/health")[0] == 200
        _, answer = ask(port, [ORDER], Authorization="Bearer sesame")
    assert answer["predictions"] == [pytest.approx(153, abs=8)] and answer["probabilities"] is None


def test_what_cannot_be_served_gets_one_line(finished, monkeypatch):
    monkeypatch.delenv("DRIFTSYNC_TOKEN", raising=False)
    for host in "0.0.0.0", "::", "":
        assert "needs a token" in error_of(invoke("serve", "run", "--host", host))
    assert "not empty" in error_of(invoke("serve", "run", "--token", ""))
    assert "in use" in error_of(invoke("serve", "run", "--port", finished[0]))
    assert "no run directory" in error_of(invoke("serve", "run", "--port", 0))


def test_a_model_of_a_matrix_takes_arrays():
    X = np.random.default_rng(0).normal(size=(300, 3))
    np.savez("rows.npz", X=X, y=X[:, 0] > 0)
    train("rows.npz", "--out", "run")
    served = FollowedRun(Path("run")).model
    assert served.answer(X.tolist())["predictions"] == load_run("run").predict(X).tolist()
    with pytest.raises(ValueError, match="record 1: it must be an array of 3 numbers"):
        served.answer([[1, 2]])


def test_it_follows_a_run_through_a_change_without_dropping_a_request(there):  # noqa: F811
    def keep_asking():
        rounds = [0]
        while not done.wait(0.002):
            status, answer = ask(port, [ORDER])
            assert status == 200 and answer["round"] >= rounds[-1]
            rounds.append(answer["round"])
        return set(rounds[1:])

    add_orders(3000)
    run_id, done = detach(*FOLLOW, *there, "--out", "run"), threading.Event()
    eventually(Path("run/checkpoint.npz").exists)
    assert load_run("run").summary["unfinished"]
    predicted = invoke("predict", "run", "late.csv")
    assert len(predicted.stdout.splitlines()) == 3601 and "hasn't ended" in predicted.stderr
    assert "accuracy" in invoke("evaluate", "run", "late.csv").stdout
    with serving("run") as port, ThreadPoolExecutor() as pool:
        eventually(lambda: metrics_of(port)["driftsync_model_rows",] == 3600)
        assert ask(port, [ORDER])[1]["predictions"] == ["yes"]
        asking = pool.submit(keep_asking)
        try:
            add_orders(6000, late=lambda table: table.late.map({"yes": "no", "no": "yes"}))
            eventually(lambda: metrics_of(port)["driftsync_model_rows",] == 9600)
            stopped = invoke("stop", run_id, *there)
            last = load_run("run").report_.rounds
            eventually(lambda: ask(port, path="/health")[1]["round"] == last)
        finally:
            done.set()
        assert len(asking.result()) > 1 and ask(port, [ORDER])[1]["predictions"] == ["no"]
        metrics = metrics_of(port)
    assert metrics["driftsync_alarms_total",] == 2
    assert metrics["driftsync_score", "accuracy", "recent"] > 0.8
    assert re.search(r"accuracy 0\.\d+ on the last .* new rows.*\nRaised 2 alarms", stopped.stdout)
    lines = list(map(json.loads, Path("run/rounds.jsonl").read_text().splitlines()))
    assert lines[-1]["scores"]["rows"] == 9600
    rows = [alarm["row"] for line in lines for alarm in line.get("alarms", ())]
    assert rows == [pytest.approx(3600, abs=400)] * 2
    page = invoke("report", "run", "--out", "-").stdout
    assert "Live accuracy" in page and f"{rows[0]:,}" in page


def test_it_waits_for_a_first_model_and_keeps_the_last_one_that_it_could_load(caplog):
    Path("run/.draft-begun").mkdir(parents=True)
    followed = FollowedRun(Path("run"))
    assert followed.model is None and "no model yet" in followed.problem
    train(*LATE)
    followed.refresh()
    model = followed.model
    Path("run/model.npz").write_bytes(b"damaged")
    followed.refresh()
    assert followed.model is model is not None and "model.npz is damaged" in caplog.text


def test_a_finished_model_stays_while_another_is_trained_but_not_while_it_is_resumed(monkeypatch):
    flags = [*STEPWISE, *SIMULATED, "--passes", 20]
    interrupt_after(5, monkeypatch, *flags)
    early = load_run("run").report_.rounds
    shutil.copytree("run", "early")
    for resume, is_later in ([], False), (["--resume"], True):
        shutil.copytree("early", "run", dirs_exist_ok=True)
        train(*flags, *resume)
        for name in "run.json", "model.npz", "result.json", "rounds.jsonl":
            shutil.copy(Path("early", name), "run")  # as just before the new run is saved
        assert (load_run("run").report_.rounds > early) == is_later


@pytest.mark.filterwarnings("ignore:.*The saved run is used")
def test_it_never_goes_back_to_a_saved_run_that_it_has_passed_over():
    train(*LATE, "--passes", 1)
    shutil.copy(Path(__file__).parents[1] / "formats/live_2/checkpoint.npz", "run")
    followed = FollowedRun(Path("run"))
    Path("run/checkpoint.npz").write_bytes(b"damaged")
    followed.refresh()
    assert followed.model.report.rows == 1200 and "saved run is older" in followed.problem
    with pytest.warns(UserWarning, match="checkpoint.npz is damaged"):
        assert load_run("run").report_.rows == 600
    Path("run/checkpoint.npz").unlink()
    train(*LATE, "--passes", 3)
    followed.refresh()
    assert (followed.model.report.rows, followed.problem) == (1800, None)


def test_dates_times_and_durations_are_taken_as_pandas_writes_them():
    hours = pd.to_timedelta(np.random.default_rng(0).integers(9000, size=300), "h")
    table = pd.DataFrame({"sent": pd.Timestamp("2024-01-01") + hours, "took": hours / 100})
    table["slot"] = table.sent.dt.strftime("%H:%M:%S")
    table.assign(y=np.sin(hours.days / 50)).to_parquet("times.parquet")
    train("times.parquet", "--target", "y", "--out", "run", "--passes", 2)
    served = FollowedRun(Path("run")).model
    records = json.loads(table.to_json(orient="records", date_format="iso"))
    assert served.answer(records)["predictions"] == pytest.approx(load_run("run").predict(table))
    for name, advice in ("sent", "2024-01-31T08"), ("took", "P0DT8H"):
        with pytest.raises(ValueError, match=f"column '{name}'.*such as .{advice}"):
            served.answer([records[0] | {name: 946944000000}])


def test_a_reader_never_sees_a_mix_of_two_runs():
    train(*LATE, "--passes", 1, "--features", "km")
    script = (
        "from driftsync.cli.main import main\n"
        "for features in ['km,kg', 'km'] * 15:\n"
        f"    main(['train', *{LATE}, '--passes', '1', '--features', features], 'x', None, False)"
    )
    widths, quiet = set(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with running(COMMAND[0], "-c", script, **quiet) as process:
        while process.poll() is None:
            model = load_run("run")
            assert len(model.summary["columns"]) == len(model._encoding.fields)
            widths.add(len(model.summary["columns"]))
    assert process.returncode == 0 and widths == {1, 2}


def test_a_run_on_files_has_live_scores_for_the_metrics_that_it_was_given():
    flags = ["--metric", "neg_median_absolute_error", "--metric", "neg_mean_absolute_error"]
    summary = train("minutes.csv", "--target", "minutes", *flags, "--out", "run")
    scores = load_run("run").report_.scores
    assert (scores.rows, list(scores.overall)) == (600, ["neg_mean_absolute_error"])
    assert -12 < summary["live_scores"]["overall"]["neg_mean_absolute_error"] < -4
    assert "live_scores" not in train(*LATE)
