import pandas as pd
import pytest

from driftsync.workers.tables import spelling


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5 €", ",", 1234.5),
        ("1\u202f234,5", ",", 1234.5),
        ("12,34,567", ".", 1234567),
        ("12%", ".", 0.12),
        ("(5)", ".", -5),
        ("−1e3", ".", -1000),
        ("1,5", ".", None),
        ("1.5", ",", None),
        ("1_000", ".", None),
        ("$", ".", None),
    ],
)
def test_numbers_are_read_as_people_write_them(cell, mark, value):
    assert spelling.number(cell, mark) == value


@pytest.mark.parametrize(
    ("cell", "day_first", "moment"),
    [
        ("2024-03-01T10:00:00+02:00", None, "2024-03-01 08:00"),
        ("2024/3/1", None, "2024-03-01"),
        ("01.03.2024", None, "2024-03-01"),
        ("3/1/24 12:30 AM", False, "2024-03-01 00:30"),
        ("3/1/2024 1:30 PM", True, "2024-01-03 13:30"),
        ("13/1/2024", None, "2024-01-13"),
        ("March 1, 2024", None, "2024-03-01"),
        ("3/1/2024", None, None),
        ("13/1/2024", False, None),
        ("2024-02-30", None, None),
    ],
)
def test_dates_are_read_as_people_write_them_and_never_guessed(cell, day_first, moment):
    assert spelling.seconds(cell, day_first) == (moment and pd.Timestamp(moment).timestamp())
