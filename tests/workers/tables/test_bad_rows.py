"""With ``on_bad_rows="skip"``, a file gives what it would without its bad rows."""

import numpy as np
import pytest

from driftsync.common.errors import InputError

from .samples import assert_same, load, plan, shop, write

pytestmark = pytest.mark.usefixtures("small_pieces")

SKIP = {"on_bad_rows": "skip"}
TABLE = shop()
FORMATS = {
    "csv": (
        TABLE.to_csv(index=False),
        ["lots,Ely,1,2024-01-01,True,no", "1,2", "1,Ely,1,someday,True,no", "inf,a,1,,True,no"],
    ),
    "json": (
        TABLE.to_json(orient="records", lines=True, date_format="iso"),
        ['{"price": "lots", "y": "no"}', '{"price": ', "[1]", '{"day": "someday", "y": "no"}'],
    ),
}


def with_bad_rows(text, bad):
    lines = text.splitlines()
    for number, row in zip([6, 7, 120, 204], bad, strict=True):
        lines.insert(number - 1, row)
    return "\n".join(lines)


@pytest.mark.parametrize("options", [{}, {"holdout": 0.2}, {"holdout": 0.2, "time_by": "day"}])
@pytest.mark.parametrize("format", FORMATS)
def test_bad_rows_are_counted_shown_and_left_out(format, options, tmp_path):
    text, bad = FORMATS[format]
    path = write(tmp_path / "data", with_bad_rows(text, bad))
    planned, expected = (
        plan(path, read=SKIP, **options),
        plan(write(tmp_path / "a", text), **options),
    )
    assert_same(planned, expected)
    if options:
        np.testing.assert_array_equal(load(planned.test_parts).y, load(expected.test_parts).y)
    (notice,) = planned.notices
    assert planned.counts["bad_rows"] == 4 and notice.startswith("Skipped 4 bad rows")
    assert all(f"line {number}" in notice for number in (6, 7, 120, 204))
    with pytest.raises(InputError, match=r"line [67]\b.* on_bad_rows='skip' leaves such rows out"):
        plan(path, **options)


def test_a_notice_shows_only_the_first_few(tmp_path):
    path = write(tmp_path / "a.svm", "1 1:2\n0 2:1\n1 3:x\n" * 100)
    (notice,) = (planned := plan(path, target=None, read=SKIP)).notices
    assert (planned.n_rows, notice.count("line"), planned.counts["bad_rows"]) == (200, 5, 100)


def test_a_typed_files_bad_row_is_named_by_its_number(tmp_path):
    bad = TABLE.assign(price=TABLE.price.mask(TABLE.index == 99, np.inf))
    planned = plan(write(tmp_path / "a.parquet", bad.to_parquet()), read=SKIP)
    assert_same(planned, plan(write(tmp_path / "a.csv", TABLE.drop(99))))
    assert "row 100, column 'price'" in planned.notices[0]
