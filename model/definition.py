"""A flow class, read and checked once at import."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import Raw

from . import rules
from .channels import ChannelMap, Takeable
from .decisions import Decision
from .errors import DefinitionError, InvalidValue, UsageError
from .events import is_event_type
from .fields import Field
from .handlers import CloseHandler, EventHandler, Handler, Query, Rpc, Step
from .policies import rules_for
from .values import NULL, Codec, check_name, codec_of
from .waits import SubFlow


@dataclass(frozen=True)
class Signature:
    label: str
    input_type: Any
    input: Codec | None  # None: it takes no input
    default: Any  # what a missing or null input stands for
    output: Codec | None

    def encode(self, value: Any) -> Raw:
        if value is None and (self.input is None or self.default is not inspect.Parameter.empty):
            return NULL
        if self.input is None:
            raise InvalidValue(f"{self.label} takes no input")
        return self.input.encode(value, f"The input of {self.label}")

    def arguments(self, raw: Raw, *, strict: bool = True) -> tuple[Any, ...]:
        """Not `strict` for an input stored earlier, by code that may have taken one."""
        if self.input is None:
            if strict and raw != NULL:
                raise InvalidValue(f"{self.label} takes no input")
            return ()
        if raw == NULL and self.default is not inspect.Parameter.empty:
            return (self.default,)
        return (self.input.decode(raw, f"The input of {self.label}"),)


class Definition:
    def __init__(self, cls: type, name: str, base: type, scope: dict[str, Any]) -> None:
        self.cls = cls
        self.name = name
        members = {key: value for owner in reversed(cls.__mro__) for key, value in vars(owner).items()}
        self.attributes = {key: value for key, value in members.items() if isinstance(value, Field)}
        found = [value for value in members.values() if isinstance(value, Handler)]
        found += [each.recovery for each in found if isinstance(each, Step) and each.recovery]
        self.handlers = list(dict.fromkeys(found))
        scope = {**scope, **{key: value for key, value in members.items() if isinstance(value, type)}}
        for handler in self.handlers:
            if not hasattr(handler, "signature"):  # an inherited one has it
                handler.signature = _signature(handler, scope)

        self.fields = {field.name: field for field in self.attributes.values()}
        self.steps: dict[str, Step[Any]] = {h.name: h for h in self.handlers if isinstance(h, Step)}
        self.rpcs: dict[str, Rpc[Any, Any]] = {h.name: h for h in self.handlers if isinstance(h, Rpc)}
        self.on_close = next((h for h in self.handlers if isinstance(h, CloseHandler)), None)
        self.start = next((step for step in self.steps.values() if step.start), None)
        self.events: dict[str, list[tuple[type, EventHandler]]] = {}
        for kind, handler in self._event_handlers():
            self.events.setdefault(kind.__name__, []).append((kind, handler))
        self.input_type, result_type = _type_arguments(cls, base)
        self.result = None if result_type is Any else Codec(result_type)
        rules.check(self, members)
        self.states = {step.name for each in self.events.values() for _, h in each for step in h.during}

    @cached_property
    def needs_input(self) -> bool:
        try:
            self.start_signature.arguments(NULL)
        except InvalidValue:
            return True
        return False

    @cached_property
    def start_signature(self) -> Signature:
        return self.start.signature if self.start else Signature(self.name, None, None, None, None)

    @cached_property
    def embedded(self) -> list[Definition]:
        embeds = [embed for step in self.steps.values() for embed in step.embeds]
        return [(embed.flow if isinstance(embed, SubFlow) else embed)._definition for embed in embeds]

    @cached_property
    def children(self) -> list[Definition]:
        waits = [leaf for step in self.steps.values() if step.wait is not None for leaf in step.wait.leaves()]
        return self.embedded + [leaf.flow._definition for leaf in waits if isinstance(leaf, SubFlow)]

    @cached_property
    def event_types(self) -> dict[str, type]:
        """The events that this flow handles, or the flows that it embeds, at any depth."""
        below = {name: kind for child in self.embedded for name, kind in child.event_types.items()}
        return below | {name: each[0][0] for name, each in self.events.items()}

    @cached_property
    def forwardable(self) -> list[str]:
        return [name for name, kind in self.event_types.items() if not rules_for(kind).no_forwarding]

    def encode_result(self, value: Any) -> Raw:
        codec = self.result or codec_of(type(value))
        return codec.encode(value, f"The result of {self.name}")

    def decode_result(self, raw: Raw) -> Any:
        return (self.result or codec_of(object)).decode(raw, f"The result of {self.name}")

    def channel(self, queue: str) -> Takeable:
        """The channel that a NAME or NAME/KEY stands for."""
        name, slash, key = queue.partition("/")
        field = self.fields.get(name)
        if name in self.event_types and field is None:
            raise UsageError(f"{name} is an event of {self.name}, not a channel. Send it by signal or update.")
        if not isinstance(field, Takeable):
            raise UsageError(self.no_such("channel or event", name))
        if isinstance(field, ChannelMap) != bool(slash):
            fix = f"{name}/KEY" if not slash else f"{name}, with no key"
            raise UsageError(f"{field.label} is a {type(field).__name__}: name it as {fix}")
        if slash:
            check_name(key, "A ChannelMap key")
        return field

    def no_such(self, what: str, name: str) -> str:
        ways = {
            "by signal": [
                n + "/KEY" * isinstance(f, ChannelMap) for n, f in self.fields.items() if isinstance(f, Takeable)
            ],
            "by update": [n for n, handler in self.rpcs.items() if not isinstance(handler, Query)],
            "by signal or update": list(self.event_types),
            "by query": [n for n, handler in self.rpcs.items() if isinstance(handler, Query)],
        }
        takes = "; ".join(f"{', '.join(names)} {way}" for way, names in ways.items() if names)
        return f"{self.name} has no {what} named {name[:200]!r}. It takes {takes or 'nothing'}."

    def _event_handlers(self) -> Iterator[tuple[type, EventHandler]]:
        for handler in self.handlers:
            if isinstance(handler, EventHandler):
                annotation = handler.signature.input_type
                union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
                for kind in typing.get_args(annotation) if union else [annotation]:
                    if not is_event_type(kind):
                        raise DefinitionError(
                            f"{handler.label} must take one event, annotated with a pydantic model or a "
                            f"dataclass: def {handler.function.__name__}(self, event: MyEvent)"
                        )
                    yield kind, handler


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())[1:]


def _signature(handler: Handler, scope: dict[str, Any]) -> Signature:
    label, parameters = handler.label, parameters_of(handler.function)
    if len(parameters) > 1 or any(p.kind > p.POSITIONAL_OR_KEYWORD for p in parameters):
        raise DefinitionError(f"{label} may take one positional input or none. Put several in one model.")
    try:
        hints = typing.get_type_hints(inspect.unwrap(handler.function), localns=scope, include_extras=True)
    except NameError as error:
        raise DefinitionError(f"{label}: {error}. Define or import that type above the flow.") from None
    if parameters and parameters[0].name not in hints:
        name = parameters[0].name
        raise DefinitionError(f"{label} doesn't say what type `{name}` has. Annotate it: {name}: MyType")
    if isinstance(handler, Rpc) and "return" not in hints:
        raise DefinitionError(f"{label} doesn't say what it returns. Annotate it: -> MyType, or -> None")
    kind = hints[parameters[0].name] if parameters else None
    try:
        output = Codec(hints["return"]) if isinstance(handler, Rpc) and hints["return"] is not Decision else None
        default = parameters[0].default if parameters else None
        return Signature(label, kind, Codec(kind) if parameters else None, default, output)
    except DefinitionError as error:
        raise DefinitionError(f"{label}: {error}") from None


def _type_arguments(cls: type, base: type) -> tuple[Any, Any]:
    for owner in cls.__mro__:
        for parent in vars(owner).get("__orig_bases__", ()):
            if typing.get_origin(parent) is base:
                given = [Any if isinstance(each, typing.TypeVar) else each for each in typing.get_args(parent)]
                return given[0], given[1] if len(given) > 1 else Any
    return Any, Any
