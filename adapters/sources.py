"""Finds flows in users' files, folders and modules."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..model.errors import UsageError
from ..model.flow import Flow


def load(sources: Iterable[str]) -> list[ModuleType]:
    modules: list[ModuleType] = []
    for source in sources:
        path = Path(source)
        if path.is_dir() and not (path / "__init__.py").exists():
            files = (file for file in sorted(path.glob("*.py")) if not file.name.startswith(("_", "test_", "conftest")))
            modules += map(_import_file, files)
        elif path.exists() and (path.is_dir() or path.suffix == ".py"):
            modules.append(_import_file(path))
        elif path.suffix == ".py" or not all(part.isidentifier() for part in source.split(".")):
            raise UsageError(f"There is no Python file or folder {source!r}")
        else:
            modules.append(_import_module(source))
    return modules


def flows_in(modules: Iterable[ModuleType]) -> list[type[Flow[Any, Any]]]:
    """The flows that the modules define or import."""
    values = [value for module in modules for value in vars(module).values()]
    flows = [each for each in values if isinstance(each, type) and issubclass(each, Flow) and each is not Flow]
    if not flows:
        raise UsageError("Found no class derived from flowpost.Flow there")
    return list(dict.fromkeys(flows))


def _import_file(path: Path) -> ModuleType:
    """Under the name that its neighbours import it by, so that no class exists twice."""
    path = path.resolve()
    parts, folder = [path.stem], path.parent
    while (folder / "__init__.py").exists() and not _is_flowpost(folder):
        parts, folder = [folder.name, *parts], folder.parent
    _search(folder)
    module = importlib.import_module(".".join(parts))
    found = Path(module.__file__ or "").resolve()
    if path not in (found, found.parent):
        raise UsageError(f"{path.name} has the name of another module, {module.__name__}. Rename the file.")
    return module


def _import_module(name: str) -> ModuleType:
    _search(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"There is no file, folder or module {name!r}") from None


def _is_flowpost(folder: Path) -> bool:
    """A clone of flowpost is a package itself, but the files that users put in it aren't part of that."""
    return (folder / "engine" / "machine.py").exists()


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
