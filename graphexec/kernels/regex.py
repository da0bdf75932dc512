"""Regular expressions. RE2 runs them, so the syntax is TensorFlow's and no pattern takes exponential time."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import poll
from graphexec.framework.primitives import Tensor
from graphexec.framework.registry import kernel
from graphexec.graph.attrs import as_bytes
from graphexec.kernels.rules import check_rank
from graphexec.kernels.strings import check_text_size, elements, map_elements
from graphexec.limits import memory_limit

_PLAIN_TEXT = re.compile(rb"[^\\.+*?()|\[\]{}^$]+")
_ONE_CLASS = re.compile(rb"(?:\[\^?+(?:\[:\w+:\]|\\.|[^\\\[\]])++\]|\\[dswDSW]|\\[pP]\{\w+\})(\+?)")
_FEW_PARTS = 16
_REWRITE_PART = re.compile(rb"\\([0-9])|\\(\\)|([^\\]+)|\\")


@lru_cache(maxsize=256)
def _compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError(f"{pattern[:100]!r} is not a regular expression: {error}") from None


def _text(x: Tensor, name: str) -> bytes:
    check_rank(x, 0, name)
    return bytes(x.item())


def _matcher(regex: Any, anchor: str) -> Callable[[bytes, int, int], list[tuple[int, int]]]:
    """Return RE2's own Match, from a text and bounds to the spans of its groups, (-1, -1) where unmatched.

    The methods that the binding builds on it take several times as long as the match.
    """
    return partial(regex._regexp.Match, getattr(regex._regexp.Anchor, anchor))


def _full_match(strings: Tensor, pattern: bytes) -> Tensor:
    match = _matcher(_compiled(pattern), "ANCHOR_BOTH")
    return map_elements(lambda text: match(text, 0, len(text))[0][0] >= 0, strings, dtype=np.dtype(bool))


@kernel("RegexFullMatch")
def regex_full_match(strings: Tensor, pattern: Tensor) -> Tensor:
    return _full_match(strings, _text(pattern, "the pattern"))


@kernel("StaticRegexFullMatch")
def static_regex_full_match(strings: Tensor, *, pattern: str) -> Tensor:
    return _full_match(strings, as_bytes(pattern))


@kernel("RegexReplace")
def regex_replace(strings: Tensor, pattern: Tensor, rewrite: Tensor, *, replace_global: bool) -> Tensor:
    return _replace(strings, _text(pattern, "the pattern"), _text(rewrite, "the rewrite"), replace_global)


@kernel("StaticRegexReplace")
def static_regex_replace(strings: Tensor, *, pattern: str, rewrite: str, replace_global: bool) -> Tensor:
    return _replace(strings, as_bytes(pattern), as_bytes(rewrite), replace_global)


def _replace(strings: Tensor, pattern: bytes, rewrite: bytes, everywhere: bool) -> Tensor:
    regex = _compiled(pattern)
    parts, is_whole = _parse_rewrite(rewrite)
    # RE2 reports a bad rewrite by replacing nothing, and TensorFlow does not look.
    if max((part for part in parts if isinstance(part, int)), default=0) > regex.groups:
        return strings
    if not (is_whole or everywhere):
        return strings
    # Without RE2 the size cannot be watched as it grows, so the worst case must fit.
    fits = len(rewrite) < 2 or sum(map(len, elements(strings))) * len(rewrite) <= memory_limit.get()
    if everywhere and fits and len(parts) <= _FEW_PARTS:
        shortcut, needs_ascii = _shortcut(pattern, tuple(parts))
        if shortcut and (not needs_ascii or all(map(bytes.isascii, elements(strings)))):
            return map_elements(shortcut, strings)
    return map_elements(_replacer(regex, parts, everywhere), strings)


@lru_cache(maxsize=256)
def _shortcut(pattern: bytes, parts: tuple[bytes | int, ...]) -> tuple[Callable[[bytes], bytes] | None, bool]:
    """Return a way to replace every match without RE2, if there is one, and whether it suits only ASCII.

    Each call of RE2 from Python costs microseconds, and text is mostly cleaned with plain words or with
    one class of characters. RE2 still says what the class holds.
    """
    inner = pattern[1:-1] if pattern[:1] + pattern[-1:] == b"()" else pattern
    texts = [b""]  # what lies between the groups, each of which can only be the whole match
    for part in parts:
        texts[-1:] = [texts[-1] + part] if isinstance(part, bytes) else [texts[-1], b""]
    if len(texts) == 1 and _PLAIN_TEXT.fullmatch(inner):
        return methodcaller("replace", inner, texts[0]), False
    if not (form := _ONE_CLASS.fullmatch(inner)):
        return None, False
    regex = _compiled(pattern)
    if not (members := bytes(byte for byte in range(128) if regex.fullmatch(bytes([byte])))):
        return None, False
    needs_ascii = not regex.possiblematchrange(4)[1][:1].isascii()
    if not parts:
        return methodcaller("translate", bytes(range(256)), members), needs_ascii
    split = re.compile(b"([%s]%s)" % (re.escape(members), form[1])).split

    def replace(text: bytes) -> bytes:
        pieces = split(text)
        pieces[1::2] = [match.join(texts) for match in pieces[1::2]]
        return b"".join(pieces)

    return replace, needs_ascii


def _parse_rewrite(rewrite: bytes) -> tuple[list[bytes | int], bool]:
    """Return its text and group numbers up to any stray backslash, and whether there was none."""
    parts: list[bytes | int] = []
    for group, backslash, text in _REWRITE_PART.findall(rewrite):
        if not (group or backslash or text):
            return parts, False
        parts.append(int(group) if group else backslash or text)
    return parts, True


def _replacer(regex: Any, parts: list[bytes | int], everywhere: bool) -> Callable[[bytes], bytes]:
    """Unlike in Python, an empty match cannot touch the match before it."""
    search, limit, total = _matcher(regex, "UNANCHORED"), memory_limit.get(), 0

    def replace(text: bytes) -> bytes:
        nonlocal total
        result, at, last_end, size = bytearray(), 0, -1, len(text)
        while at <= size and (spans := search(text, at, size))[0][0] >= 0:
            poll()
            start, end = spans[0]
            if end == last_end:
                at += _character_size(text[at : at + 4])
                continue
            result += text[max(last_end, 0) : start]
            for part in parts:
                result += part if isinstance(part, bytes) else text[slice(*spans[part])]
                if total + len(result) > limit:
                    check_text_size(total + len(result))
            at = last_end = end
            if not everywhere:
                break
        total += len(result)
        return text if last_end < 0 else b"".join((result, text[last_end:]))

    return replace


def _character_size(text: bytes) -> int:
    """A byte that starts no UTF-8 character counts as one."""
    return len(text.decode(errors="surrogateescape")[:1].encode(errors="surrogateescape")) or 1
