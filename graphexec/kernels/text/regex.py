"""Regular expressions. RE2 runs them, so the syntax is TensorFlow's and no pattern takes exponential time."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import chain
from operator import methodcaller
from typing import Any, TypeAlias

import numpy as np

from graphexec.arrays.primitives import Tensor
from graphexec.errors import InvalidArgumentError
from graphexec.framework.registry import kernel
from graphexec.graph.attrs import as_bytes
from graphexec.kernels.elements import check_text_size, elements, map_elements, text_of, text_size
from graphexec.limits import memory_limit
from graphexec.system.polling import poll

Rewrite: TypeAlias = tuple[bytes | int, ...]  # text, and the numbers of groups
# From a text and bounds in it to the span of each group, which is (-1, -1) if that did not match.
Matcher: TypeAlias = Callable[[bytes, int, int], list[tuple[int, int]]]

_FENCE = b"\xff"  # It is no part of any UTF-8 character.
_SEES_FENCE = re.compile(rb"\\[AzC]|\$|(?<!\[)\^")  # anchors, and the escape for any byte
_MOST_FENCED = 1 << 24  # bytes, as one search cannot be cancelled
_PLAIN_TEXT = re.compile(rb"[^\\.+*?()|\[\]{}^$]+")
_CLASS = rb"\[\^?+(?:\[:\w+:\]|\\.|[^\\\[\]])++\]|\\[dswDSW]|\\[pP]\{\w+\}"
_ONE_CLASS = re.compile(rb"(?:%s)(\+?)" % _CLASS)
# What matches one character, and how often.
_PIECE = re.compile(rb"(%s|\\[!-/:-@]|[^\\+*?()|\[\]{}^$])([*+?]?)" % _CLASS)
# Python's engine backtracks, so it takes at most the square of this length for two repeats.
_SHORT_TEXT, _MOST_REPEATS = 256, 2
_FEW_PARTS, _MANY_STRINGS = 16, 8
_BOOL = np.dtype(bool)
_REWRITE_PART = re.compile(rb"\\([0-9])|\\(\\)|([^\\]+)|\\")


@lru_cache(maxsize=256)
def compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError(f"{pattern[:100]!r} is not a regular expression: {error}") from None


def _private_matcher(regex: Any, whole: bool) -> Matcher:
    """The public methods built on this take twice as long, and more again for each group that is read."""
    anchors = regex._regexp.Anchor
    return partial(regex._regexp.Match, anchors.ANCHOR_BOTH if whole else anchors.UNANCHORED)


def _public_matcher(regex: Any, whole: bool) -> Matcher:
    def match(text: bytes, start: int, end: int) -> list[tuple[int, int]]:
        found = (regex.fullmatch if whole else regex.search)(text, start, end)
        return [found.span(group) if found else (-1, -1) for group in range(regex.groups + 1)]

    return match


@cache
def _best_matcher() -> Callable[[Any, bool], Matcher]:
    """Use re2's private Match if it agrees with the public API on a hit, a miss and an unmatched group."""
    regex, probe = compiled(b"(a)(b)?"), (b"aca", 1, 3)
    expected = [_public_matcher(regex, whole)(*probe) for whole in (False, True)]
    with suppress(Exception):
        if [_private_matcher(regex, whole)(*probe) for whole in (False, True)] == expected:
            return _private_matcher
    logging.getLogger(__name__).warning("This build of re2 has no usable Match, so its slower API is used.")
    return _public_matcher


def matcher(pattern: bytes, *, whole: bool = False) -> Matcher:
    return _best_matcher()(compiled(pattern), whole)


def _full_match(strings: Tensor, pattern: bytes) -> Tensor:
    match, texts = matcher(pattern, whole=True), strings.ravel().tolist()
    are_short = len(texts) >= _MANY_STRINGS and max(map(len, texts)) <= _SHORT_TEXT
    if are_short and all(map(bytes.isascii, texts)) and (simple := _for_ascii(pattern)):
        return map_elements(simple.fullmatch, strings, dtype=_BOOL)
    return map_elements(lambda text: match(text, 0, len(text))[0][0] >= 0, strings, dtype=_BOOL)


@lru_cache(maxsize=256)
def _for_ascii(pattern: bytes) -> re.Pattern[bytes] | None:
    """Write a plain sequence of classes for Python's engine, whose calls cost a fifth of RE2's."""
    pieces = _PIECE.findall(pattern)
    if not pattern.isascii() or b"".join(chain.from_iterable(pieces)) != pattern:
        return None
    if len(pieces) > _FEW_PARTS or sum(bool(repeat) for _, repeat in pieces) > _MOST_REPEATS:
        return None
    # The fence is in no ASCII text, and keeps a class from being empty.
    classes = (b"[%s]%s" % (re.escape(_ascii_members(each) + _FENCE), repeat) for each, repeat in pieces)
    return re.compile(b"".join(classes))


def _ascii_members(pattern: bytes) -> bytes:
    """Ask RE2 which ASCII characters a class holds."""
    match = matcher(pattern, whole=True)
    return bytes(byte for byte in range(128) if match(bytes([byte]), 0, 1)[0][0] >= 0)


@kernel("RegexFullMatch")
def regex_full_match(strings: Tensor, pattern: Tensor) -> Tensor:
    return _full_match(strings, text_of(pattern, "the pattern"))


@kernel("StaticRegexFullMatch")
def static_regex_full_match(strings: Tensor, *, pattern: str) -> Tensor:
    return _full_match(strings, as_bytes(pattern))


@kernel("RegexReplace")
def regex_replace(strings: Tensor, pattern: Tensor, rewrite: Tensor, *, replace_global: bool) -> Tensor:
    return _replace(strings, text_of(pattern, "the pattern"), text_of(rewrite, "the rewrite"), replace_global)


@kernel("StaticRegexReplace")
def static_regex_replace(strings: Tensor, *, pattern: str, rewrite: str, replace_global: bool) -> Tensor:
    return _replace(strings, as_bytes(pattern), as_bytes(rewrite), replace_global)


def _replace(strings: Tensor, pattern: bytes, rewrite: bytes, everywhere: bool) -> Tensor:
    if (parts := _parse_rewrite(pattern, rewrite, everywhere)) is None:
        return strings
    # The quick ways cannot watch the size as it grows, so for them the worst case must fit.
    if everywhere and (len(rewrite) < 2 or text_size(strings) * len(rewrite) <= memory_limit.get()):
        shortcut, needs_ascii = _shortcut(pattern, parts)
        if shortcut and (not needs_ascii or all(map(bytes.isascii, elements(strings)))):
            return map_elements(shortcut, strings)
    replace = _replacer(matcher(pattern), parts, everywhere)
    if everywhere and (joined := _fenced(strings, pattern, rewrite)):
        return np.fromiter(replace(joined).split(_FENCE), object, strings.size).reshape(strings.shape)
    return map_elements(replace, strings)


def _fenced(strings: Tensor, pattern: bytes, rewrite: bytes) -> bytes | None:
    """Join the strings with a byte that no match can cross, if that changes no match. It spares calls."""
    if _SEES_FENCE.search(pattern) or _FENCE in rewrite:
        return None
    if text_size(strings) > min(_MOST_FENCED, memory_limit.get() // 2):
        return None
    joined = _FENCE.join(elements(strings))
    return joined if joined.count(_FENCE) == strings.size - 1 else None


@lru_cache(maxsize=256)
def _shortcut(pattern: bytes, parts: Rewrite) -> tuple[Callable[[bytes], bytes] | None, bool]:
    """Return a way to replace every match without RE2, if there is one, and whether it suits only ASCII.

    Each call of RE2 from Python costs microseconds, and text is mostly cleaned with plain words or with
    one class of characters. RE2 still says what the class holds.
    """
    if len(parts) > _FEW_PARTS:
        return None, False
    inner = pattern[1:-1] if pattern[:1] + pattern[-1:] == b"()" else pattern
    texts = [b""]  # what lies between the groups, each of which can only be the whole match
    for part in parts:
        texts[-1:] = [texts[-1] + part] if isinstance(part, bytes) else [texts[-1], b""]
    if len(texts) == 1 and _PLAIN_TEXT.fullmatch(inner):
        return methodcaller("replace", inner, texts[0]), False
    if not (form := _ONE_CLASS.fullmatch(inner)):
        return None, False
    if not (members := _ascii_members(pattern)):
        return None, False
    needs_ascii = not compiled(pattern).possiblematchrange(4)[1][:1].isascii()
    if not parts:
        return methodcaller("translate", bytes(range(256)), members), needs_ascii
    split = re.compile(b"([%s]%s)" % (re.escape(members), form[1])).split

    def replace(text: bytes) -> bytes:
        pieces = split(text)
        pieces[1::2] = [match.join(texts) for match in pieces[1::2]]
        return b"".join(pieces)

    return replace, needs_ascii


@lru_cache(maxsize=256)
def _parse_rewrite(pattern: bytes, rewrite: bytes, everywhere: bool) -> Rewrite | None:
    """Return None for a bad one, which RE2 reports by replacing nothing. TensorFlow does not look."""
    groups = compiled(pattern).groups
    parts: list[bytes | int] = []
    for group, backslash, text in _REWRITE_PART.findall(rewrite):
        if group and int(group) > groups:
            return None
        if not (group or backslash or text):  # A stray backslash ends it, when every match is replaced.
            return tuple(parts) if everywhere else None
        parts.append(int(group) if group else backslash or text)
    return tuple(parts)


def _replacer(search: Matcher, parts: Rewrite, everywhere: bool) -> Callable[[bytes], bytes]:
    """Unlike in Python, an empty match cannot touch the match before it."""
    limit, total = memory_limit.get(), 0

    def replace(text: bytes) -> bytes:
        nonlocal total
        result, at, last_end, size = bytearray(), 0, -1, len(text)
        while at <= size:
            spans = search(text, at, size)
            start, end = spans[0]
            if start < 0:
                break
            poll()
            if end == last_end:
                at += _character_size(text[at : at + 4])
                continue
            result += text[last_end:start] if last_end > 0 else text[:start]
            for part in parts:
                if isinstance(part, int):
                    first, last = spans[part]
                    part = text[first:last]
                result += part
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
