"""The ``driftsync`` command, found through its entry point."""

from importlib import metadata

from click.testing import CliRunner


def entry_point(group="console_scripts"):
    return metadata.distribution("driftsync").entry_points.select(group=group)["driftsync"].load()


def invoke(*arguments):
    return CliRunner().invoke(entry_point(), list(map(str, arguments)), catch_exceptions=False)


def succeed(*arguments):
    """What a command that must succeed prints."""
    result = invoke(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout
