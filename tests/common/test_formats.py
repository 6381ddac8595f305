import pytest

from driftsync.common.errors import InputError
from driftsync.common.formats import Format, NewerFormatError

NOTES = Format("notes", 2)


def test_a_format_reads_its_own_version_and_earlier_ones():
    assert NOTES.matches(NOTES.header, "a.json")
    assert NOTES.matches(Format("notes", 1).header, "a.json")


@pytest.mark.parametrize("header", [Format("other", 9).header, {}, [], None])
def test_anything_else_is_not_this_format(header):
    assert not NOTES.matches(header, "a.json")


def test_a_newer_or_missing_version_is_refused_by_name():
    with pytest.raises(NewerFormatError, match=r"a\.json has format version 3.*upgrade"):
        NOTES.matches(Format("notes", 3).header, "a.json")
    with pytest.raises(InputError, match=r"a\.json is damaged"):
        NOTES.matches({"format": "notes"}, "a.json")
