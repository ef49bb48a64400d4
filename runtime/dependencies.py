"""The team's own objects, which handlers reach by type."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ..model.errors import UsageError

Provided: TypeAlias = Mapping[Any, object] | Iterable[object]


class Dependencies:
    """A mapping says which type each object stands for. In a list, each stands for its own class and bases."""

    def __init__(self, provided: Provided = ()) -> None:
        pairs = provided.items() if isinstance(provided, Mapping) else ((type(each), each) for each in provided)
        self.objects: dict[Any, object] = dict(pairs)

    def provide(self, kind: Any, value: object) -> None:
        self.objects[kind] = value

    def get(self, kind: Any) -> Any:
        if kind in self.objects:
            return self.objects[kind]
        found = [value for each, value in self.objects.items() if kind in getattr(each, "__mro__", ())]
        if len(found) == 1:
            return found[0]
        name = getattr(kind, "__name__", kind)
        raise UsageError(
            f"The worker was given {'several dependencies' if found else 'no dependency'} of type {name}. "
            f"Give it one: dependencies={{{name}: ...}}"
        )
