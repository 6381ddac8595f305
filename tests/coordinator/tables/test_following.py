"""The feeds of --follow, read by hand. Each row's ``n`` says which row it is."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from driftsync.common.errors import InputError
from driftsync.coordinator.runs.base.settings import RunSettings
from driftsync.coordinator.tables.following import FollowPlan
from driftsync.coordinator.tables.spec import TableSpec
from driftsync.workers.tables import encoding, files, follow
from tests.cli.helpers import raises_in_train

HEADER = "n,depot,late\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(follow, "_POLL_SECONDS", 0)
    (tmp_path / "m.csv").write_text(HEADER + lines(0, 20))
    return tmp_path


def lines(start, stop):
    return "".join(f"{n}.5,{'abc'[n % 3]},{'yes' if n % 2 else 'no'}\n" for n in range(start, stop))


def stored(name, start, stop):
    text = (HEADER + lines(start, stop)).encode()
    table, file = pd.read_csv(io.BytesIO(text)), io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("inside.csv", text)
        return file.getvalue()
    return {
        "csv": lambda: text,
        "gz": lambda: gzip.compress(text),
        "parquet": lambda: table.to_parquet(row_group_size=4),
        "jsonl": lambda: table.to_json(orient="records", lines=True).encode(),
    }[name.rpartition(".")[2]]()


def append(path, data):
    with path.open("ab") as file:
        file.write(data.encode() if isinstance(data, str) else data)


def feeds(data, sites=2, **flags):
    following = FollowPlan.scan(TableSpec((str(data),), "late", sites=sites, **flags), None, [])
    return [spec.feed for spec in following.sites(RunSettings(batch_size=3))]


class Reader:
    def __init__(self, feed, position=()):
        self._segments = feed.segments(position, lambda rows: (rows, len(rows)))
        table = pd.DataFrame({"n": [0.5, 1.5], "depot": "a"})
        self._zero, self._one = feed.encoding.transform(table)[:, 0]
        self.minibatches, self.positions = [], []

    def new_rows(self):
        """The rows' numbers, until the feed has nothing."""
        found = []
        while (segment := next(self._segments)) is not None:
            for index in range(len(segment.block)):
                self.minibatches.append(rows := segment.block.minibatch(index))
                numbers = (rows.X[:, 0] - self._zero) / (self._one - self._zero)
                found += np.rint(numbers).astype(int).tolist()
                self.positions.append((segment.position(index + 1), len(found)))
        return found


def new_rows(readers):
    return sorted(n for reader in readers for n in reader.new_rows())


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.csv.gz", "a.zip"])
def test_a_file_written_a_few_bytes_at_a_time_gives_each_row_once(folder, name):
    readers = [Reader(feed) for feed in feeds(folder)]
    found, data = new_rows(readers), stored(name, 20, 30)
    step = max(1, len(data) // 100)
    for start in range(0, len(data), step):
        append(folder / name, data[start : start + step])
        found += readers[start // step % 2].new_rows()
    assert sorted(found + new_rows(readers)) == list(range(30))


def test_what_is_unfinished_at_the_start_is_waited_for(folder):
    parquet = stored("p.parquet", 21, 30)
    append(folder / "m.csv", '20.5,"two\nlin')
    append(folder / "p.parquet", parquet[:-3])
    append(folder / "q.csv", HEADER)
    readers = [Reader(feed) for feed in feeds(folder)]
    assert new_rows(readers) == list(range(20))
    append(folder / "m.csv", 'es",no\n')
    append(folder / "p.parquet", parquet[-3:])
    append(folder / "q.csv", lines(30, 33))
    assert new_rows(readers) == list(range(20, 33))


def test_a_feed_goes_on_exactly_from_any_position_though_the_files_have_changed(
    folder, monkeypatch
):
    monkeypatch.setattr(files, "PIECE_BYTES", 200)
    monkeypatch.setattr(encoding, "BLOCK_BYTES", 64)  # a piece takes several blocks
    feed, other = feeds(folder)
    reader, found, stops = Reader(feed), [], []
    for name, start, stop in [("m.csv", 20, 60), ("z.parquet", 60, 90), ("k.jsonl", 90, 100)]:
        append(folder / name, lines(start, stop) if name == "m.csv" else stored(name, start, stop))
        reader.positions.clear()
        before, found = found, found + reader.new_rows()
        stops += [(position, found[: len(before) + n]) for position, n in reader.positions]
    append(folder / "m.csv", lines(100, 110) + "110.")
    append(folder / "a.csv", stored("a.csv", 110, 120))
    mine = sorted(set(range(120)) - set(Reader(other).new_rows()))
    assert len(stops) > 15
    for position, done in stops:
        assert all(type(number) is int and number >= 0 for number in position)
        again = Reader(feed, position)
        rest = again.new_rows()
        assert sorted(done + rest) == mine
        later, n_rows = again.positions[0]
        assert sorted(Reader(feed, later).new_rows()) == sorted(rest[n_rows:])


def test_a_group_stays_on_its_site_and_a_new_one_gets_just_one(folder):
    readers = [Reader(feed) for feed in feeds(folder, sites=None, site_by="depot")]
    groups = [{n % 3 for n in reader.new_rows()} for reader in readers]
    append(folder / "m.csv", lines(20, 40) + "40.5,new,no\n41.5,new,yes\n")
    added = [reader.new_rows() for reader in readers]
    assert [{n % 3 for n in rows if n < 40} for rows in added] == groups == [{0}, {1}, {2}]
    assert sorted([n for n in rows if n >= 40] for rows in added) == [[], [], [40, 41]]


def test_a_new_category_or_an_absent_key_sets_no_column_and_no_target_skips_the_row(folder):
    (reader,) = map(Reader, feeds(folder, sites=1))
    reader.new_rows()
    append(folder / "m.csv", "20.5,a,\n21.5,elsewhere,no\n")
    append(folder / "n.jsonl", json.dumps({"n": 22.5, "late": "no"}) + "\n")
    assert reader.new_rows() == [21, 22]
    assert [rows.X[0, 1:].tolist() for rows in reader.minibatches[-2:]] == [[0, 0, 0]] * 2


@pytest.mark.parametrize(
    ("yes", "no", "new"), [("yes", "no", "maybe"), ("true", "false", "maybe"), ("1", "0", "0.5")]
)
def test_a_new_class_is_an_error_with_its_line(folder, yes, no, new):
    (folder / "m.csv").write_text(HEADER + lines(0, 20).replace("yes", yes).replace("no", no))
    (reader,) = map(Reader, feeds(folder, sites=1))
    append(folder / "m.csv", f"20.5,a,{yes}\n21.5,a,{no}\n")
    assert len(reader.new_rows()) == 22
    append(folder / "m.csv", f"22.5,a,{new}\n")
    with raises_in_train(InputError, match=rf"m\.csv, line 24.*{new}.* new class.*--classes"):
        reader.new_rows()


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize(
    ("text", "cause"),
    [(lines(0, 5), "truncated"), (lines(50, 90), "replaced"), (None, "removed or renamed")],
)
def test_a_file_that_no_longer_holds_its_rows_is_an_error(folder, text, cause, resumed):
    (feed,) = feeds(folder, sites=1)
    append(folder / "m.csv", lines(20, 30))
    reader = Reader(feed)
    reader.new_rows()
    (folder / "m.csv").unlink()
    if text:
        append(folder / "m.csv", HEADER + text)
    with pytest.raises(InputError, match=rf"m\.csv was {cause}"):
        (Reader(feed, reader.positions[-2][0]) if resumed else reader).new_rows()


def test_text_that_cannot_be_followed_is_refused(folder):
    (folder / "m.csv").write_text(HEADER + lines(0, 20), encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        feeds(folder)
