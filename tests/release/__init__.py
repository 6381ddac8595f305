"""What each release promised: its public surface, and the pickles that it wrote.

A folder named after a version holds what that version wrote, and is never written again. To pin a
new release, run these from the root of its checkout, with that release installed:

    python -m tests.release.surface
    python -m tests.release.pickles

`tests.release.formats` writes samples of the file formats into ``tests/formats``.
"""

from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("[0-9]*"))


def folder_of_installed_release():
    folder = HERE / metadata.version("driftsync")
    folder.mkdir(exist_ok=True)
    return folder
