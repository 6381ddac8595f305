"""Runs the notebooks in place, one at a time: all, or those whose names contain an argument."""

from __future__ import annotations

import re
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent
_ADDRESS = r"\b(?:tcp|tls|inproc)://|\b\d{1,3}(?:\.\d{1,3}){3}\b"
_PATH = r"(?<![\w<])/[\w.-]+/[\w.-]+"


def tidy(notebook: nbformat.NotebookNode) -> None:
    """Moves warnings to the terminal, drops metadata, and refuses a path or an address."""
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        cell.metadata = {}
        for output in list(cell.get("outputs", ())):
            text = output.get("text") or output.get("data", {}).get("text/plain", "")
            if output.get("name") == "stderr":
                sys.stderr.write(text)
                cell.outputs.remove(output)
            elif re.search(f"{_ADDRESS}|{_PATH}", text):
                raise ValueError(f"an output names a path or an address: {text!r}")


def execute(path: Path) -> None:
    """The file changes only if every cell ran."""
    notebook = nbformat.read(path, as_version=4)
    options = {"timeout": None, "record_timing": False, "coalesce_streams": True}
    NotebookClient(notebook, resources={"metadata": {"path": FOLDER}}, **options).execute()
    tidy(notebook)
    draft = path.with_suffix(".draft")
    nbformat.write(notebook, draft)
    draft.replace(path)


def main(words: list[str]) -> None:
    paths = sorted(FOLDER.glob("*.ipynb"))
    for word in words:
        if not any(word in path.stem for path in paths):
            raise SystemExit(f"no notebook has {word!r} in its name")
    for path in paths:
        if not words or any(word in path.stem for word in words):
            began = time.monotonic()
            execute(path)
            print(f"{path.name}: {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
