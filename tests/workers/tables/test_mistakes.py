import gzip
import pickle

import numpy as np
import pytest

from driftsync.common.errors import InputError
from driftsync.coordinator.tables.plan import TableSpec, check_inputs
from tests.cli.helpers import raises_in_train

from .samples import plan, shop, training_rows, write


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,lots,1", "column 'x': 'lots' is not a number"),
        ("a,inf,1", "column 'x': the value is infinite"),
        ("a,1e999,1", "column 'x': the value is infinite"),
        ("a,1", "column 'y': the row has 2 cells and the header has 3"),
        ("a,1,1,1", "column 'y': the row has 4 cells and the header has 3"),
    ],
)
def test_a_bad_cell_or_row_is_named_by_file_line_and_column(
    row, message, pack, tmp_path, small_pieces
):
    rows = [f'"two\nlines",{i},{i % 2}\n\n' for i in range(100)]
    text = "Title\nnote,x,y\n" + "".join(rows) + row + "\n" + rows[0]
    with pytest.raises(InputError, match=f"a.csv, line 303, {message}"):
        plan(write(tmp_path / "a.csv", pack(text)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "data is empty"),
        ("x,y\n", "data has only a header"),
        ("x,y\n1,a\n2,a\n", "single class, 'a'"),
        ("x,y\n1,\n2,NA\n", "no row of .*data has a value for 'y'"),
        ("1,2\n3,4\n", "no column 'y'; its columns are '1', '2'; .* header=True"),
        ("x,y\nq,w,e\nr,t,e\n", "line 2, column 'y': the row has 3 cells"),
        ("x,x,y\n1,2,a\n2,3,b\n", "more than one column that 'x' fits"),
        ('x,y\n1,a\n2,"b\nand so on\n', "line 3: a quote is opened and never closed"),
        ("x;y\n1,234;a\n2,345;b\n", "line 2, column 'x': '1,234' may have a decimal comma"),
        ("x,y\n01/02/2024,a\n03/04/2024,b\n", "'01/02/2024' has the day or the month first"),
        ('{"x": 1, "y": 0}\n\n{"x": \n', "line 3: not valid JSON"),
        (
            "".join(f'{{"x": {x}, "y": 0}}\n' for x in [*range(99), '"many"']),
            "line 100, column 'x': 'many'",
        ),
        ("1 1:2\n0 1:1\n1 2:x\n", "line 3: not a label followed by index:value"),
        (gzip.compress(b"x,y\n1,a\n" * 99)[:-9], "data cannot be read"),
        (shop().to_parquet()[:-20], "data cannot be read"),
        (shop().assign(price=np.inf).to_parquet(), "row 1, column 'price': the value is infinite"),
        (bytes(range(1, 256)), "is not CSV, TSV, Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_file_that_cannot_be_trained_on_says_why(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        plan(write(tmp_path / "data", content))


def test_limits_are_named(tmp_path):
    with pytest.raises(InputError, match="line 2: a line may be at most 16 MB"):
        plan(write(tmp_path / "a.csv", "x,y\n" + "a" * 17 * 2**20 + ",1\n"))
    with pytest.raises(InputError, match="line 100002: a line may be at most 16 MB"):
        rows = "a" * 20 + ",1\n"
        plan(write(tmp_path / "b.csv", "x,y\n" + rows * 100_000 + "a" * 17 * 2**20 + ",1\n"))
    with pytest.raises(InputError, match="over the limit of 1 GB"):
        text = "".join(f"{i % 40} 9000000:1\n" for i in range(80))
        plan(write(tmp_path / "b.svm", text), task="classification")


def test_a_name_in_another_case_is_accepted_if_one_column_fits(tmp_path):
    path = write(tmp_path / "a.csv", "x,Late,ab,AB\n1,0,1,1\n2,1,0,0\n")
    assert plan(path, target="LATE").encoding.target == "Late"
    assert plan(path, target="AB").encoding.target == "AB"
    with pytest.raises(InputError, match="more than one column that 'Ab' fits: 'ab', 'AB'"):
        plan(path, target="Ab")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "prise"}, "no column 'prise'; nearest: 'price'"),
        ({"target": None}, "--target must name a column"),
        ({"features": ["citty"]}, "nearest: 'city'"),
        ({"features": ["y"]}, "cannot be among --features"),
        ({"site_by": "zzz"}, "its columns are 'price', 'city'"),
        ({"time_by": "city"}, "--time-by needs dates or numbers"),
        ({"holdout": 1.0}, "--holdout must be"),
        ({"sites": 0}, "--sites must be"),
        ({"data": ("nothing.csv",)}, "nothing.csv: no such file"),
        ({"test": ("nothing*.csv",)}, "no file matches"),
    ],
)
def test_wrong_arguments_are_found_without_a_scan(options, message, tmp_path):
    path = str(write(tmp_path / "a.csv", shop()))
    with raises_in_train(InputError, match=message):
        check_inputs(TableSpec(**{"data": (path,), "target": "y", **options}))


def test_a_file_that_shrinks_after_the_scan_is_noticed(tmp_path):
    planned = plan(write(tmp_path / "a.csv", shop()))
    write(tmp_path / "a.csv", shop(50))
    with pytest.raises(InputError, match="changed while it was being read"):
        training_rows(planned)


def test_the_error_is_one_line_and_pickles():
    assert str(pickle.loads(pickle.dumps(InputError("two\nlines")))) == "two lines"
