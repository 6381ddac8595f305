from driftsync.workers.tables.finding import expand


def test_a_run_directory_among_the_data_is_not_read_as_data(tmp_path):
    (tmp_path / "run").mkdir()
    for name in (
        "a.csv",
        "checkpoint.npz",
        "run/run.json",
        "run/preprocessing.json",
        "run/rounds.jsonl",
    ):
        (tmp_path / name).touch()
    notices = []
    assert [file.url for file in expand(str(tmp_path), notices)] == [str(tmp_path / "a.csv")]
    assert notices == []
