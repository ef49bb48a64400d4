"""What a handler's source says that it may do. Decisions are made as it runs, so no declaration has this."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...model import decisions
from ...model.channels import Takeable
from ...model.definition import Definition
from ...model.handlers import Step
from ...model.join import Join
from ...model.waits import SubFlow, Timer

_ENDINGS = {
    decisions.graceful_complete: "completed",
    decisions.force_complete: "completed",
    decisions.complete_if_empty: "completed",
    decisions.force_fail: "failed",
}


@dataclass
class Reading:
    starts: list[Step[Any]] = field(default_factory=list)
    cancels: list[Step[Any]] = field(default_factory=list)
    publishes: list[Takeable | Join[Any]] = field(default_factory=list)
    mentions: list[Takeable | Join[Any]] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)  # other than for a channel or a Join
    endings: list[str] = field(default_factory=list)


def read(flow: Definition, function: Callable[..., Any]) -> Reading:
    """Follows the flow's plain methods and the module's functions.

    Any step that they name counts as started, unless it is being cancelled, so that
    `go_to(self.a if ready else self.b)` shows both.
    """
    reading, functions = Reading(), [inspect.unwrap(function)]
    for each in functions:
        for found, node, parents in _references(flow, each):
            parent = parents.get(node)
            if isinstance(found, Step):
                called = parent.func if isinstance(parent, ast.Call) else None
                cancelled = isinstance(called, ast.Attribute) and called.attr in ("cancel", "cancel_siblings")
                (reading.cancels if cancelled else reading.starts).append(found)
            elif isinstance(found, Takeable | Join):
                reading.mentions.append(found)
                use = parents.get(parent) if isinstance(parent, ast.Subscript) else parent
                if isinstance(use, ast.Attribute) and use.attr in ("publish", "report"):
                    reading.publishes.append(found)
            elif found is Timer or found is SubFlow:
                reading.waits.append("a timer" if found is Timer else "a sub-flow")
            elif inspect.isfunction(found):
                found = inspect.unwrap(found)
                modules = {owner.__module__ for owner in flow.cls.__mro__}
                if found in _ENDINGS:
                    reading.endings.append(_ENDINGS[found])
                elif found.__module__ in modules and found not in functions:
                    functions.append(found)
    return reading


def _references(flow: Definition, function: Any) -> Iterator[tuple[object, ast.AST, dict[ast.AST, ast.AST]]]:
    try:
        source = inspect.getsource(function)
        # Dedenting would fail on a string whose lines begin at the margin.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):  # made by exec, or a lambda in the middle of an expression
        return
    names = {**function.__globals__, **dict.fromkeys(list(inspect.signature(function).parameters)[:1], flow.cls)}

    def resolve(node: ast.AST) -> object:
        if isinstance(node, ast.Attribute):
            owner = resolve(node.value)
            ours = inspect.ismodule(owner) or any(owner is each for each in flow.cls.__mro__)
            return getattr(owner, node.attr, None) if ours else None
        return names.get(node.id) if isinstance(node, ast.Name) else None

    body = next((node.body for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)), [])
    nodes = [node for statement in body for node in ast.walk(statement)]
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    for node in nodes:
        yield resolve(node), node, parents
