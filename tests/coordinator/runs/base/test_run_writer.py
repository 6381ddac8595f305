import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from driftsync.common import run_directory as files
from driftsync.common.errors import InputError
from driftsync.common.run_directory import RESULT, RUN, TABLE_RUN, RunReader
from driftsync.coordinator.runs import RunWriter
from tests.cli.helpers import contents


def write(directory, number):
    with RunWriter(directory) as writer:
        writer.write_json(RUN, {"format": TABLE_RUN.name, "version": 1, "number": number})
        writer.append_line(files.ROUNDS, number)
        writer.write_arrays(files.MODEL, {"state": np.array(number)})
        writer.commit()


def numbers(directory):
    """Which runs the directory's files come from."""
    reader = RunReader(directory)
    state = reader.read_arrays(files.MODEL)["state"]
    return {reader.run["number"], int(state), *reader.read_lines(files.ROUNDS)}


def test_a_new_run_replaces_the_earlier_one_and_keeps_the_users_files(tmp_path):
    write(tmp_path, 1)
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, 2)
    assert numbers(tmp_path) == {2}
    assert set(contents(tmp_path)) == {"run.json", "rounds.jsonl", "model.npz", "notes.txt"}


def test_a_crash_at_any_rename_leaves_one_whole_run(tmp_path, monkeypatch):
    def crash_at(step, renames, rename):
        def renaming(source, target):
            if next(renames) == step:
                raise SystemExit
            return rename(source, target)

        return renaming

    found = []
    for step in range(6):
        write(tmp_path, 1)
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            renames = itertools.count()
            for name in "rename", "replace":
                patch.setattr(Path, name, crash_at(step, renames, getattr(Path, name)))
            patch.setattr(RunWriter, "__exit__", lambda *_: None)  # a killed process tidies nothing
            write(tmp_path, 2)
        found.append(numbers(tmp_path))
    assert found == [{1}] * 3 + [{2}] * 3


def test_what_a_killed_first_run_left_doesnt_block_the_next(tmp_path):
    RunWriter(tmp_path).__enter__().append_line(files.ROUNDS, 1)
    write(tmp_path, 2)
    assert numbers(tmp_path) == {2}


def test_a_file_written_after_the_commit_counts_at_once(tmp_path):
    with RunWriter(tmp_path) as writer:
        writer.write_json(RUN, {"format": TABLE_RUN.name, "version": 1})
        writer.commit()
        writer.write_json(RESULT, 7)
        assert RunReader(tmp_path).read_json(RESULT) == 7


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("thesis.tex", "", "has no run.json"),
        ("run.json", {"tool": "another"}, "isn't driftsync's"),
        (
            "run.json",
            {"format": TABLE_RUN.name, "version": TABLE_RUN.version + 1},
            "upgrade driftsync",
        ),
    ],
)
def test_a_folder_that_isnt_an_earlier_run_is_never_written_to(tmp_path, name, content, named):
    (tmp_path / name).write_text(json.dumps(content))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=named):
        write(tmp_path, 1)
    assert contents(tmp_path) == before
