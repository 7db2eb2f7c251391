"""What travels to and from an actor. Nothing here needs Ray."""

import importlib.machinery
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tailrace.ipc import framing
from tailrace.kernels.primitives import Bytes


def wrap(message: object) -> Bytes:
    """Ray passes an array on as it is, where it would pickle each column of each table."""
    return np.concatenate([np.frombuffer(piece, np.uint8) for piece in framing.encode(message)])


def unwrap(parcel: Bytes) -> Any:
    """This copies, since state that pointed into Ray's object store would fill that."""
    return framing.decode(parcel.data)


class Functions(NamedTuple):
    """The source of --functions, by relative path, and the `name` that loads it from the folder which has those."""

    name: str
    files: dict[str, bytes]

    @staticmethod
    def read(module: str) -> "Functions":
        """A module of a package comes with the Python files of its whole package."""
        if module.endswith(".py"):
            return Functions((path := Path(module)).name, {path.name: path.read_bytes()})
        top = module.partition(".")[0]
        found = importlib.machinery.PathFinder.find_spec(top, [*sys.path, str(Path.cwd())])
        files: dict[str, bytes] = {}
        for folder in map(Path, (found and found.submodule_search_locations) or ()):
            files |= {f"{top}/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*.py")}
        if found and found.origin and not files:
            files[Path(found.origin).name] = Path(found.origin).read_bytes()
        return Functions(module, files)

    def write(self, folder: Path) -> None:
        folder.mkdir()
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
