import gzip
import pickle
import time

import numpy as np
import pandas as pd
import pytest

from driftsync.common.errors import InputError
from driftsync.coordinator.tables.plan import TableSpec, plan_tables
from driftsync.workers.sites import spool
from driftsync.workers.tables.csv_file import CsvFile
from tests.workers.tables.samples import load, plan, small_pieces, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("small_pieces")

N = 600


def numbered(**columns):
    """A table whose target is the row's number, so that a loaded row can be told."""
    random = np.random.default_rng(0)
    shop = random.choice(list("abcde"), N, p=[0.4, 0.3, 0.1, 0.1, 0.1])
    return pd.DataFrame({"x": random.normal(size=N), "shop": shop, "y": range(N), **columns})


def numbers(planned, parts):
    return planned.encoding.decode_target(load(parts).y).round().astype(int).tolist()


def by_site(planned):
    return [numbers(planned, share.parts) for share in planned.shares]


def test_sites_get_contiguous_equal_shares_of_small_parts(tmp_path):
    planned = plan(write(tmp_path / "a.csv", numbered()), sites=4)
    assert by_site(planned) == np.arange(N).reshape(4, -1).tolist()
    assert len(pickle.dumps(planned.shares[0].parts[0])) < 3000


def test_fewer_rows_than_sites_give_fewer_sites_with_a_notice(tmp_path):
    planned = plan(write(tmp_path / "a.csv", "x,y\n1,a\n2,b\n3,a\n"), sites=8)
    assert [share.n_rows for share in planned.shares] == [1, 1, 1]
    assert "3 sites, not 8" in planned.notices[0]


def test_the_holdout_depends_on_the_seed_and_not_on_the_sites(tmp_path):
    path = write(tmp_path / "a.csv", numbered())
    held = []
    for options in ({"sites": 1}, {"sites": 7}, {"site_by": "shop"}, {"seed": 1}):
        planned = plan(path, holdout=0.2, **options)
        held.append(numbers(planned, planned.test_parts))
        assert sorted(np.concatenate([held[-1], *by_site(planned)])) == list(range(N))
    assert held[0] == held[1] == held[2] != held[3]
    assert abs(len(held[0]) - 0.2 * N) <= 3


def test_held_out_rows_do_not_shape_the_encoding(tmp_path):
    planned = plan(write(tmp_path / "a.csv", numbered()), holdout=0.5, sites=1)
    assert abs(load(planned.shares[0].parts).X[:, 0].mean()) < 1e-6


def test_test_files_are_encoded_as_the_training_files_are(tmp_path):
    table = numbered()
    test = write(tmp_path / "test.csv", table[500:].iloc[:, ::-1])
    planned = plan(write(tmp_path / "a.csv", table[:500]), test=(str(test),))
    assert numbers(planned, planned.test_parts) == list(range(500, N))
    expected = planned.encoding.transform(table[500:])
    np.testing.assert_allclose(load(planned.test_parts).X, expected, atol=1e-6)


def test_test_labels_that_training_lacks_are_pointed_out(tmp_path):
    data = write(tmp_path / "a.csv", "x,y\n1,0\n2,1\n")
    assert "lacks: 2" in plan(data, test=(write(tmp_path / "b.csv", "x,y\n1,2\n"),)).notices[0]
    with pytest.raises(InputError, match="other values than classes like 0, 1"):
        plan(data, test=(write(tmp_path / "c.csv", "x,y\n1,0.5\n"),))


def test_site_by_gives_each_value_a_site_of_its_name(tmp_path):
    table = numbered()
    table.loc[7, "shop"] = None
    planned = plan(write(tmp_path / "a.csv", table), site_by="shop")
    found = dict(zip([share.name for share in planned.shares], by_site(planned), strict=True))
    assert found == table.fillna("(missing)").groupby("shop").y.agg(list).to_dict()


@pytest.mark.parametrize(("n_groups", "sites"), [(9, 3), (100, None), (1500, None)])
def test_groups_that_share_sites_stay_whole_and_balanced(n_groups, sites, tmp_path):
    table = pd.DataFrame({"user": np.arange(3000) % n_groups, "y": range(3000)})
    spec = TableSpec((str(write(tmp_path / "a.csv", table)),), "y", site_by="user", sites=sites)
    planned = plan_tables(spec, None, ["a", "b", "c"])
    rows = by_site(planned)
    assert sorted(np.concatenate(rows)) == list(range(3000))
    assert sum(table.user[site].nunique() for site in rows) == n_groups
    assert all(950 < len(site) < 1050 for site in rows)
    assert any("whole groups share 3 sites" in n for n in planned.notices) == (sites is None)


TIMES = {
    "sorted": np.arange(N) // 3,
    "shuffled": np.random.default_rng(0).permutation(N),
    "mostly ties": np.random.default_rng(0).integers(0, 3, N),
    "dates backwards": pd.date_range("2024-01-01", periods=N, freq="h")[::-1],
}


@pytest.mark.parametrize("times", TIMES)
def test_time_by_deals_rows_out_in_time_order_and_holds_out_the_latest(times, tmp_path):
    table = numbered(when=TIMES[times])
    path = write(tmp_path / "a.csv", table)
    table = table.sort_values("when", kind="stable")
    early, late = table[:450], table[450:]
    planned = plan(path, time_by="when", holdout=0.25, sites=3)
    assert by_site(planned) == [list(early.y[site::3]) for site in range(3)]
    assert numbers(planned, planned.test_parts) == list(late.y)
    grouped = plan(path, time_by="when", holdout=0.25, site_by="shop")
    assert by_site(grouped) == list(early.groupby("shop").y.agg(list))
    assert by_site(plan(path, time_by="when")) == [list(table.y)]


def test_time_by_refuses_a_row_without_a_time(tmp_path):
    with pytest.raises(InputError, match="line 3, column 't': the time is missing"):
        plan(write(tmp_path / "a.csv", "t,y\n1,a\n,b\n3,b\n"), time_by="t")


def test_the_fingerprint_follows_the_data_and_its_split(tmp_path):
    table = numbered()
    path = write(tmp_path / "a.csv", table)
    base = plan(path, holdout=0.2).fingerprint
    assert plan(write(tmp_path / "copy.csv", table), holdout=0.2).fingerprint == base
    table.loc[[1, 2], "x"] = table.x[[2, 1]].to_numpy()
    others = [
        plan(write(tmp_path / "swapped.csv", table), holdout=0.2),
        plan(path, holdout=0.3),
        plan(path, holdout=0.2, seed=1),
        plan(path, holdout=0.2, sites=2),
        plan(path, holdout=0.2, features=["x"]),
    ]
    assert len({base, *(planned.fingerprint for planned in others)}) == 6


def wait_until_no_tasks(client):
    deadline = time.monotonic() + 30
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        assert time.monotonic() < deadline


@pytest.mark.parametrize("time_by", [None, "x"])
def test_a_cluster_plans_as_one_process_does_and_its_workers_load_the_parts(
    time_by, client, tmp_path
):
    path = write(tmp_path / "a.gz", gzip.compress(numbered().to_csv(index=False).encode()))
    spec = TableSpec((str(path),), "y", holdout=0.2, time_by=time_by)
    workers = list(client.nthreads())
    planned, local = plan_tables(spec, client, workers), plan_tables(spec, None, workers)
    wait_until_no_tasks(client)
    assert (planned.encoding, planned.fingerprint) == (local.encoding, local.fingerprint)
    assert len(planned.shares) == 2
    for share, expected in zip(planned.shares, local.shares, strict=True):
        loaded = client.submit(lambda share: [part.load().X for part in share.parts], share)
        np.testing.assert_array_equal(np.concatenate(loaded.result()), load(expected.parts).X)


def test_a_failed_scan_reports_the_first_mistake_and_leaves_no_task(client, tmp_path):
    table = numbered().astype({"x": object})
    table.loc[[250, 310], "x"] = "oops"
    spec = TableSpec((str(write(tmp_path / "a.csv", table)),), "y")
    with pytest.raises(InputError, match="line 252, column 'x'") as _still_held:
        plan_tables(spec, client, list(client.nthreads()))
    wait_until_no_tasks(client)


@pytest.mark.parametrize(("room", "parses"), [(2**30, 1), (0, 3)])
def test_text_is_parsed_once_while_the_spool_has_room(tmp_path, monkeypatch, room, parses):
    path = tmp_path / "rows.csv"
    path.write_text("x,kind,y\n" + "".join(f"{i / 7},{'ab'[i % 2]},{i % 3}\n" for i in range(500)))
    spec = TableSpec((str(path),), "y", holdout=0.2)
    expected = plan_tables(spec, None, []).shares[0].parts[0].load()
    calls, parse = [], CsvFile._read
    monkeypatch.setattr(CsvFile, "_read", lambda *given: calls.append(given[1]) or parse(*given))
    monkeypatch.setattr(spool, "_MOST_KEPT", room)
    rows = plan_tables(spec, None, [], spool.Spool(keeps=True)).shares[0].parts[0].load()
    assert max(map(calls.count, calls)) == parses
    np.testing.assert_equal((rows.X, rows.y), (expected.X, expected.y))
