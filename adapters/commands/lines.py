"""Reads JSON Lines."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from ...model.errors import InvalidValue
from ...model.values import check_json

_LINE_END = re.compile(r"\r*\n|\r")  # not str.splitlines, which also splits at characters that JSON strings may hold


@dataclass(frozen=True)
class Lines:
    numbers: list[int]
    values: list[Raw]

    @property
    def digest(self) -> str:
        """The same whatever the file's encoding, line ends, blank lines and spacing."""
        return hashlib.sha256(b"\n".join(map(bytes, self.values))).hexdigest()


def read_lines(data: bytes) -> Lines:
    """Raises for the first line that isn't JSON, by its number in the file."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        number = len(_LINE_END.split(error.object[: error.start].decode(error.encoding, "replace")))
        raise InvalidValue(f"Line {number} is not valid {error.encoding.upper()}. Save the file as UTF-8.") from None
    lines = Lines([], [])
    for number, line in enumerate(_LINE_END.split(text), 1):
        # Files that were joined keep their byte order marks.
        if content := line.lstrip("\ufeff").strip().encode():
            try:
                check_json(content, f"Line {number}")
            except InvalidValue as error:
                reason = str(error).replace(" at line 1 column ", " at column ")
                raise InvalidValue(f"{reason}. Each line must hold one whole JSON value.") from None
            lines.numbers.append(number)
            lines.values.append(Raw(msgspec.json.format(content, indent=-1)))
    return lines
