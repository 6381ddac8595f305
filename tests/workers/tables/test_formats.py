import bz2
import gc
import gzip
import io
import json
import lzma
import os
import pickle
import stat
import zipfile
from contextlib import suppress

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from driftsync.common.errors import InputError
from driftsync.coordinator.tables.plan import TableSpec, check_inputs
from driftsync.workers.sites.spool import Spool
from driftsync.workers.tables import files, json_file, parts, text_file
from driftsync.workers.tables.cells import Cells, Field
from driftsync.workers.tables.locations import Location
from driftsync.workers.tables.reader import open_files

from .samples import assert_same, load, plan, read_features, shop, training_rows, write

pytestmark = pytest.mark.usefixtures("small_pieces")

TABLE = shop()
TEXT = TABLE.to_csv(index=False)


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return buffer.getvalue()


def as_csv(**options):
    return TABLE.to_csv(index=False, **options)


FORMS = {
    "tsv": as_csv(sep="\t"),
    "parquet": TABLE.to_parquet(),
    "parquet of small row groups": TABLE.to_parquet(row_group_size=7),
    "parquet of uneven row groups": TABLE.to_parquet(row_group_size=90),
    "parquet in gzip": gzip.compress(TABLE.to_parquet(row_group_size=90)),
    "parquet in zip": zipped(a=TABLE.to_parquet(row_group_size=7)),
    "json lines": TABLE.to_json(orient="records", lines=True, date_format="iso"),
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "zip": zipped(a=TABLE[:80].to_csv(index=False), b=TABLE[80:].to_csv(index=False)),
    "semicolons and decimal commas": as_csv(sep=";", decimal=","),
    "quoted decimal commas": as_csv(decimal=","),
    "thousands": TABLE.assign(price=TABLE.price.map("${:,.2f}".format)).to_csv(index=False),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": as_csv(sep="\t").encode("utf-16"),
    "utf-16 without a bom": TEXT.encode("utf-16-le"),
    "windows-1252": TEXT.encode("cp1252"),
    "crlf": as_csv(lineterminator="\r\n"),
    "cr": as_csv(lineterminator="\r"),
    "no last line break": TEXT.rstrip(),
    "blank lines": "\n" + TEXT.replace("\n", "\n\n").replace("yes\n", "yes\n  \n"),
    "title": "Sales\nExported today, by Ann, for Bo, in haste\n\n" + TEXT,
    "padded title": "Sales,,,,,\n,,,,,\n" + TEXT,
    "spaces": TEXT.replace(",", " , "),
    "spaces before quotes": as_csv(quoting=1).replace(",", ", "),
    "no-break spaces": TEXT.replace(" ", "\xa0"),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "day first": as_csv(date_format="%d/%m/%Y"),
    "month first": as_csv(date_format="%m/%d/%Y %I:%M %p"),
    "month names": as_csv(date_format="%d %b %Y"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_reads_as_the_clean_file(form, tmp_path):
    expected = plan(write(tmp_path / "clean.csv", TEXT))
    planned = plan(write(tmp_path / "data", FORMS[form]))
    assert len(planned.shares[0].parts) > 3
    assert_same(planned, expected)


def test_a_folder_a_glob_and_a_url_give_the_rows_in_natural_order(tmp_path):
    expected = plan(write(tmp_path / "clean.csv", TEXT))
    for number, start in [(2, 0), (10, 100)]:
        text = TABLE[start : start + 100].to_csv(index=False)
        write(tmp_path / "data" / f"part{number}.csv", text)
        fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/part{number}.csv", text.encode())
    write(tmp_path / "data" / "_SUCCESS", "")
    write(tmp_path / "data" / "README.md", "About")
    for path in (tmp_path / "data", tmp_path / "data" / "*.csv", f"memory://{tmp_path.name}"):
        assert_same(plan(path), expected)
    assert "README.md" in plan(tmp_path / "data").notices[0]


def test_partition_folders_are_a_column(tmp_path):
    TABLE.to_parquet(tmp_path / "data", partition_cols=["city"])
    shares = plan(tmp_path / "data", site_by="city").shares
    assert {share.name: share.n_rows for share in shares} == dict(TABLE.city.value_counts())


def test_columns_in_another_order_are_matched_by_name(tmp_path):
    first = write(tmp_path / "a.csv", TABLE[:100])
    TABLE[100:].iloc[:, ::-1].to_parquet(tmp_path / "b.parquet")
    assert_same(plan(first, tmp_path / "b.parquet"), plan(write(tmp_path / "all.csv", TEXT)))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text('ab,"\n', max_size=6), min_size=1, max_size=40), st.booleans())
def test_pieces_end_between_rows_whatever_the_quotes_hold(tmp_path_factory, cells, bare_quote):
    table = pd.DataFrame({"size": "5in", "note": [f"<{cell}>" for cell in cells], "y": 1})
    text = table.to_csv(index=False).replace("5in", '5"' if bare_quote else "5in")
    (file,) = open_files([write(tmp_path_factory.getbasetemp() / "quotes.csv", text)], [], True)
    file._piece_bytes = 16
    note = Field("note", "text")
    read = Cells.join([piece.read([note], Spool()) for piece in file.pieces(Spool())])
    assert list(read.columns[note].map(str, "")) == list(table.note)


X = np.random.default_rng(0).normal(5, 3, (120, 4))
Y = np.arange(120) % 3


@pytest.mark.parametrize(
    "names", ["X_{i}.npy y_{i}.npy", "part{i}.X.npy part{i}.y.npy", "X/{i}.npy y/{i}.npy", "npz"]
)
@pytest.mark.parametrize("order", "CF")
def test_array_chunks_are_paired_by_name(names, order, tmp_path):
    for i, rows in enumerate([slice(50), slice(50, None)]):
        arrays = np.array(X[rows], order=order), Y[rows]
        if names == "npz":
            np.savez_compressed(tmp_path / f"{i}.npz", X=arrays[0], y=arrays[1])
            continue
        for name, array in zip(names.format(i=i).split(), arrays, strict=True):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            np.save(tmp_path / name, array)
    planned = plan(tmp_path, target=None)
    rows = training_rows(planned)
    np.testing.assert_allclose(rows.X, (X - X.mean(0)) / X.std(0), atol=1e-5)
    np.testing.assert_array_equal(rows.y, Y)
    np.testing.assert_array_equal(planned.encoding.transform(X), rows.X)
    predicted = np.concatenate(list(read_features([tmp_path], planned.encoding)))
    np.testing.assert_array_equal(predicted, rows.X)


@pytest.mark.parametrize(
    ("y", "message"),
    [(None, "X_0.npy has no y"), (Y[:5], "each of the 120 rows"), (Y.astype(object), "Pickled")],
)
def test_arrays_that_do_not_pair_up_or_need_pickle_are_refused(y, message, tmp_path):
    np.save(tmp_path / "X_0.npy", X)
    if y is not None:
        np.save(tmp_path / "y_0.npy", y)
    with pytest.raises(InputError, match=message):
        plan(tmp_path)


def test_svmlight_stays_sparse(tmp_path):
    matrix = sparse.csr_matrix(X * (X > 6))
    dump_svmlight_file(matrix, Y, str(tmp_path / "data"), comment="made by a test")
    planned = plan(tmp_path / "data", target=None)
    rows = training_rows(planned)
    np.testing.assert_allclose(rows.X.toarray(), matrix.toarray() / X.max(0), atol=1e-6)
    np.testing.assert_array_equal(rows.y, Y)
    (wider,) = read_features([write(tmp_path / "new", "0 1:2 99:1\n")], planned.encoding)
    assert (wider.shape, wider.nnz) == ((1, 4), 1)


def open_regular_files():
    """Deleted ones too, but not the sockets that a cluster in this process opens and closes."""
    found = set()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(int(name))).st_mode):
                found.add((status.st_dev, status.st_ino))
    return found


@pytest.mark.parametrize("form", ["gzip", "utf-16", "parquet"])
def test_a_file_that_cannot_seek_is_unpacked_once_and_leaves_nothing(form, tmp_path, monkeypatch):
    planned = plan(write(tmp_path / "data", FORMS[form]), sites=2)
    gc.collect()
    before = open_regular_files()
    opened, real_open = [], Location.open
    monkeypatch.setattr(Location, "open", lambda self: opened.append(self) or real_open(self))
    shares = [pickle.loads(pickle.dumps(share)) for share in planned.shares]
    assert sum(len(load(share.parts[::-1])) for share in shares) == len(TABLE)
    assert len(opened) == 1
    del planned, shares
    assert open_regular_files() <= before


def test_a_piece_is_bounded_in_bytes_as_well_as_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE_BYTES", 500)
    (file,) = open_files([write(tmp_path / "a.csv", TEXT)], [], True)
    assert max(len(piece.span) for piece in file.pieces(Spool())) < 600


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_has_the_same_holdout(form, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_STRATUM", 64)
    expected = plan(write(tmp_path / "clean.csv", TEXT), holdout=0.2)
    planned = plan(write(tmp_path / "data", FORMS[form]), holdout=0.2)
    np.testing.assert_allclose(load(planned.test_parts).X, load(expected.test_parts).X, atol=1e-5)
    assert len(load(planned.test_parts)) == 40


def test_the_holdout_ignores_how_rows_are_filed_and_those_without_a_target(tmp_path):
    expected = plan(write(tmp_path / "clean.csv", TEXT), holdout=0.2)
    write(tmp_path / "data" / "1.csv", pd.concat([TABLE[:9].assign(y=None), TABLE[:55]]))
    write(tmp_path / "data" / "2.csv", TABLE[55:])
    assert_same(plan(tmp_path / "data", holdout=0.2), expected)


def test_json_keys_that_first_appear_far_down_are_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "_HEAD_BYTES", 1000)
    table = TABLE.assign(tip=TABLE.units[150:] / 2, mood=TABLE.city[180:], day=1)
    rows = [row.dropna().to_dict() for _, row in table.iterrows()]
    rows[100]["tip"], rows[190]["tags"] = None, ["a"]
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    planned = plan(path)
    assert_same(planned, plan(write(tmp_path / "a.csv", table)))
    assert planned.notices == ["Column 'tags' holds lists, objects or bytes, and is left out."]
    predicted = np.concatenate(list(read_features([path], planned.encoding)))
    np.testing.assert_array_equal(predicted, training_rows(planned).X)
    check_inputs(TableSpec((str(path),), "mood", ["tip"]))
    with pytest.raises(InputError, match="no column 'tipp'; nearest: 'tip'"):
        check_inputs(TableSpec((str(path),), "y", ["tipp"]))


def test_json_keys_without_end_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "_HEAD_BYTES", 1000)
    monkeypatch.setattr(json_file, "_LATE_KEY_LIMIT", 20)
    text = "".join(f'{{"y": {i % 2}, "user{i}": 1}}\n' for i in range(200))
    with pytest.raises(InputError, match=r"a.jsonl, line \d+: over 20 keys"):
        plan(write(tmp_path / "a.jsonl", text))


@pytest.mark.parametrize("form", ["tsv", "json lines"])
def test_blank_lines_after_a_full_piece_hold_no_rows(form, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE_ROWS", 50)
    planned = plan(write(tmp_path / "data", FORMS[form] + "\n\n"), holdout=0.2)
    assert_same(planned, plan(write(tmp_path / "clean.csv", TEXT), holdout=0.2))
    assert sum(len(X) for X in read_features([tmp_path / "data"], planned.encoding)) == len(TABLE)
