"""Users' values as JSON. A value is stored only if reading it back gives the same value."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial
from typing import Any

import msgspec
import pydantic_core
from msgspec import Raw
from pydantic import PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError

from .errors import DefinitionError, InvalidValue, LimitExceeded, invalid
from .limits import NAME_LENGTH, VALUE_BYTES, VALUE_DEPTH, too_large

NULL = Raw(b"null")
MASK = "**********"
WHOLE = ""  # among secret fields: the value as a whole
_BYTES = "$flowpost.bytes"
_ZONE = re.compile(r"(, fold=1)?, tzinfo=[\w.]+(\([^()]*\))?")
_PADDING = 201 - VALUE_DEPTH  # pydantic's parser stops at 201 levels


class Codec:
    """Turns the values of one type into JSON and back. `what` names the value in errors."""

    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
        except PydanticUserError:
            raise DefinitionError(
                f"{kind!r} can't be stored. Use a pydantic model, a dataclass or a type that pydantic knows."
            ) from None
        self.name = kind.__name__ if isinstance(kind, type) else str(kind)
        self._scalar = kind if kind in (str, int, bool) else None

    def encode(self, value: Any, what: str) -> Raw:
        if type(value) is self._scalar and _is_small_and_plain(value):
            return Raw(pydantic_core.to_json(value))
        fault: Exception | None = None
        for dump in (self._dump, self._reveal, partial(self._reveal, by_alias=False)):
            try:
                data = dump(value)
                check_json(data, what)
                if self._same(self.decode(Raw(data), what), value):
                    return Raw(data)
            except (ValueError, TypeError, RecursionError) as error:
                fault = error
        if isinstance(fault, InvalidValue):
            raise fault
        with suppress(pydantic_core.PydanticSerializationError):  # validation names the fields at fault
            self.decode(Raw(self._adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)), what)
        raise InvalidValue(
            f"{what} must be {self.name}, and this {type(value).__name__} isn't one "
            "or wouldn't come back from JSON unchanged"
        )

    def decode(self, raw: Raw, what: str) -> Any:
        data = bytes(raw)
        try:
            if _BYTES.encode() in data:
                value = _untag(pydantic_core.from_json(data))
                return self._adapter.validate_python(value, strict=False, by_alias=True, by_name=True)
            return self._adapter.validate_json(data, by_alias=True, by_name=True)
        except ValidationError as error:
            if data == b"null":
                raise InvalidValue(f"{what} must be {self.name}, but it is missing or null") from None
            raise invalid(what, error) from None
        except Exception as error:  # a user's validator may raise anything
            raise InvalidValue(f"{what} is invalid: checking it raised {type(error).__name__}") from error

    @cached_property
    def schema(self) -> dict[str, Any]:
        try:
            return self._adapter.json_schema()
        except PydanticUserError:
            return {"title": self.name}

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """The names of the fields, at any depth, that hold a secret."""
        return tuple(sorted(set(_secret_fields(self._adapter.core_schema, [WHOLE]))))

    def _dump(self, value: Any) -> bytes:
        return self._adapter.dump_json(value, by_alias=True, round_trip=True, warnings="error")

    def _reveal(self, value: Any, by_alias: bool = True) -> bytes:
        """What pydantic's JSON would lose: secrets, bytes that aren't text, NaN and infinity."""
        plain = self._adapter.dump_python(value, by_alias=by_alias, round_trip=True, warnings="error")
        return pydantic_core.to_json(_tag(plain), inf_nan_mode="strings")

    def _same(self, copy: Any, value: Any) -> bool:
        if copy == value:
            return not self._loose or _enums_kept(copy, value)
        # NaN isn't equal to itself; nor are instances without __eq__, or times in an hour that a zone repeats.
        return _ZONE.sub("", repr(copy)) == _ZONE.sub("", repr(value)) and self._reveal(copy) == self._reveal(value)

    @cached_property
    def _loose(self) -> bool:
        """The type leaves room for a value to come back as an equal one of another class."""
        return bool(re.search(r"'type': '(any|union)'", repr(self._adapter.core_schema)))


codec_of: Callable[[Any], Codec] = cache(Codec)


def check_json(data: bytes, what: str, limit: int = VALUE_BYTES, padding: int = _PADDING) -> None:
    """Refuses what later readers might choke on, whatever the depth of their own stack."""
    if len(data) > limit:
        raise LimitExceeded(too_large(what, len(data), limit))
    try:
        if data.count(b"[") + data.count(b"{") > VALUE_DEPTH:
            pydantic_core.from_json(b"[" * padding + data + b"]" * padding, cache_strings=False)
        msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError) as error:
        if "recursion" in str(error):
            raise LimitExceeded(f"{what} is nested more than {VALUE_DEPTH} levels deep") from None
        raise InvalidValue(f"{what} is not JSON: {error}") from None


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidValue(f"{what} must be a string that isn't empty")
    if len(name) > NAME_LENGTH:
        raise LimitExceeded(too_large(what, len(name), NAME_LENGTH, "characters"))
    if not name.isascii() and name.encode(errors="replace").decode() != name:
        raise InvalidValue(f"{what} is not valid Unicode")
    return name


def derive(*parts: object) -> str:
    """An id that is the same whenever its parts are."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def mask(value: Any, secrets: tuple[str, ...] | list[str]) -> Any:
    """Parsed JSON with the named fields hidden."""
    if WHOLE in secrets:
        return MASK
    if isinstance(value, dict):
        return {key: MASK if key in secrets else mask(item, secrets) for key, item in value.items()}
    return [mask(item, secrets) for item in value] if isinstance(value, list) else value


def _is_small_and_plain(value: str | int) -> bool:
    if isinstance(value, str):
        return len(value) < VALUE_BYTES // 8 and value.isascii()
    return value.bit_length() < 64


def _enums_kept(copy: Any, value: Any) -> bool:
    if isinstance(value, Enum):
        return type(copy) is type(value)
    if isinstance(value, dict):
        return all(_enums_kept(copy[key], item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_enums_kept, copy, value))
    fields = getattr(value, "__dict__", {})
    return all(_enums_kept(getattr(copy, name, item), item) for name, item in fields.items())


def _tag(value: Any) -> Any:
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return _tag(value.get_secret_value())
    if isinstance(value, bytes):
        return {_BYTES: base64.b64encode(value).decode()}
    if isinstance(value, dict):
        return {key: _tag(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_tag(item) for item in value]
    return value


def _untag(value: Any) -> Any:
    if isinstance(value, dict):
        if value.keys() == {_BYTES}:
            return base64.b64decode(value[_BYTES])
        return {key: _untag(item) for key, item in value.items()}
    return [_untag(item) for item in value] if isinstance(value, list) else value


def _secret_fields(schema: Any, names: list[str]) -> Iterator[str]:
    if isinstance(schema, list | tuple):
        for item in schema:
            yield from _secret_fields(item, names)
    elif isinstance(schema, dict):
        function = schema.get("function")
        if callable(function) and "serialize_secret" in getattr(function, "__name__", ""):
            yield from names
        for key, item in schema.items():
            if key == "fields" and isinstance(item, dict | list) and "type" in schema:
                fields = (
                    item.items()
                    if isinstance(item, dict)
                    else [(f.get("name"), f) for f in item if isinstance(f, dict)]
                )
                for name, field in fields:
                    known_as = [name, field.get("validation_alias"), field.get("serialization_alias")]
                    yield from _secret_fields(field, [n for n in known_as if isinstance(n, str)])
            elif key not in ("metadata", "default"):
                yield from _secret_fields(item, names)
