"""Looking into the folder of a running program, where journals and scratch files come and go."""

import contextlib
import glob


def paths_in(folder, pattern="**"):
    """Those that match. `Path.glob` would raise at a folder that goes meanwhile."""
    return [
        folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True)
    ]


def contents(folder, pattern="**"):
    """The bytes of each file that matches, and is still there when it is read."""
    found = {}
    for path in paths_in(folder, pattern):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            found[path] = path.read_bytes()
    return found
