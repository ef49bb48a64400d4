"""Users' text, made harmless for a terminal and for a shell."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable


def plain(text: str) -> str:
    """One line, with control characters spelled out so that the terminal doesn't obey them."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def as_json(value: object) -> str:
    return plain(json.dumps(value, ensure_ascii=False))


def shell_line(words: Iterable[str]) -> str:
    return " ".join(map(_quote, words))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode(errors="surrogateescape")) + "'"
