"""Strings to tokens, and tokens to n-grams."""

from __future__ import annotations

from itertools import repeat

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, full
from graphexec.framework.registry import kernel
from graphexec.graph.attrs import as_bytes
from graphexec.graph.dtypes import STRING
from graphexec.kernels.partitions import (
    as_sparse,
    checked_lengths,
    flatten,
    lengths_of,
    ranges,
    row_ids,
    splits_of,
)
from graphexec.kernels.rules import check_rank
from graphexec.kernels.strings import check_text_size, elements, join_columns
from graphexec.limits import check_size

_EVERY_BYTE = np.array([bytes([byte]) for byte in range(256)], object)


def _check_split(strings: Tensor, separator: Tensor) -> None:
    check_rank(strings, 1, "the input")
    check_rank(separator, 0, "the separator")


@kernel("StringSplit")
def string_split(strings: Tensor, delimiter: Tensor, *, skip_empty: bool) -> tuple[Tensor, ...]:
    """Split at any byte of the delimiter, or into single bytes if it is empty."""
    _check_split(strings, delimiter)
    if not (marks := delimiter.item()):
        texts = strings.tolist()
        return as_sparse(_EVERY_BYTE[np.frombuffer(b"".join(texts), np.uint8)], lengths_of(texts))
    unified = elements(strings)
    if len(marks) > 1:
        unified = map(bytes.translate, unified, repeat(bytes.maketrans(marks, marks[:1] * len(marks))))
    tokens, lengths = flatten(list(map(bytes.split, unified, repeat(marks[:1]))))
    kept = tokens.astype(bool) if skip_empty else strings.astype(bool).repeat(lengths)
    if not kept.all():
        tokens, lengths = tokens[kept], np.bincount(row_ids(lengths)[kept], minlength=len(lengths))
    return as_sparse(tokens, lengths)


@kernel("StringSplitV2")
def string_split_v2(strings: Tensor, separator: Tensor, *, maxsplit: int) -> tuple[Tensor, ...]:
    """Split at the whole separator, or at runs of white space if it is empty."""
    _check_split(strings, separator)
    if maxsplit == 0:
        return as_sparse(strings, np.ones(len(strings), np.int64))
    mark = separator.item() or None
    rows = list(map(bytes.split, elements(strings), repeat(mark), repeat(maxsplit)))
    if mark is None and maxsplit > 0:  # Unlike Python, TensorFlow keeps a remainder that is empty.
        rows = [[*row, b""] if len(row) == maxsplit else row for row in rows]
    return as_sparse(*flatten(rows))


@kernel("StringNGrams")
def string_ngrams(
    data: Tensor,
    splits: Tensor,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Tensor, Tensor]:
    """Each row gets its n-grams of the first width, then those of the second, and so on."""
    if min(ngram_widths, default=1) < 1:
        raise InvalidArgumentError(f"ngram_widths must be positive, but are {list(ngram_widths)}")
    check_rank(data, 1, "data")
    lengths = checked_lengths(splits, len(data))
    if not data.size:
        return data, splits
    glue, pads = as_bytes(separator), (as_bytes(left_pad), as_bytes(right_pad))
    grams, rows = [data[:0]], [lengths[:0]]
    for width in ngram_widths:
        margin = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        counts = np.maximum(lengths + 2 * margin - width + 1, 0)
        if counts.any():
            check_size((counts.sum(), width), STRING)
            padded, starts = _with_margins(data, lengths, margin, pads)
            firsts = ranges(starts, counts)
            grams.append(join_columns(glue, [padded[firsts + offset] for offset in range(width)]))
            rows.append(row_ids(counts))
    counts = np.bincount(np.concatenate(rows), minlength=len(lengths))
    if preserve_short_sequences and len(short := np.flatnonzero((counts == 0) & (lengths > 0))):
        if pad_width < 0:
            raise InvalidArgumentError(
                f"pad_width must not be negative to keep short rows, but is {pad_width}"
            )
        padded, starts = _with_margins(data, lengths, pad_width, pads)
        check_text_size(sum(map(len, elements(padded))) + len(glue) * len(padded))
        wholes = map(slice, starts[short], starts[short] + lengths[short] + 2 * pad_width)
        grams.append(np.fromiter((glue.join(padded[whole]) for whole in wholes), object))
        rows.append(short)
        counts[short] = 1
    return np.concatenate(grams)[np.concatenate(rows).argsort(kind="stable")], splits_of(counts, splits.dtype)


def _with_margins(
    data: Tensor, lengths: Tensor, margin: int, pads: tuple[bytes, bytes]
) -> tuple[Tensor, Tensor]:
    """Return the tokens with pads on both sides of each row, and where each row starts among them."""
    padded = full([len(data) + 2 * margin * len(lengths)], np.array(pads[1], object))
    starts = splits_of(lengths + 2 * margin)[:-1]
    padded[ranges(starts, np.full(len(lengths), margin))] = np.array(pads[0], object)
    padded[ranges(starts + margin, lengths)] = data
    return padded, starts
