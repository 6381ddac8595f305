"""The ``driftsync`` command.

It starts quickly: a command's module is imported when that command is named, and imports NumPy,
Dask and the like only once it runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module

import click

from .exits import Commands

#: Each command's module, and its line in the help.
_COMMANDS = {
    "compare": ("compare", "See whether FGM pays on your data."),
    "demo": ("demo", "Compare FGM with two baselines on real data."),
    "evaluate": ("evaluate", "Score a saved model on other files, or play a saved policy."),
    "export": ("export", "Write a saved policy as an ONNX or a torch file."),
    "launch": ("launch", "Run your own PyTorch script at every site."),
    "predict": ("predict", "Predict with a saved model."),
    "report": ("report.command", "Write a saved run's report, as one HTML file."),
    "rl": ("rl", "Train a policy in a Gymnasium environment."),
    "rollout": ("rollout", "Play a policy, or random actions, in Gymnasium environments."),
    "serve": ("serve.command", "Serve a run's model over HTTP, even while it learns."),
    "stop": ("watch", "End a run on a cluster, and save it."),
    "train": ("train", "Train a model on files."),
    "watch": ("watch", "List a cluster's runs, or follow one."),
}


class _LazyCommands(Mapping[str, click.Command]):
    def __getitem__(self, name: str) -> click.Command:
        module, summary = _COMMANDS[name]
        command: click.Command = getattr(import_module(f".{module}", __package__), name)
        command.short_help = summary
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _Program(Commands):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands. Click's own method would import them all."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(
    "driftsync",
    cls=_Program,
    commands=_LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="driftsync", prog_name="driftsync")
def main() -> None:
    """Train one model across Dask workers that talk only when their models have drifted apart."""
