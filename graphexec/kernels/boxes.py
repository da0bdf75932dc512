"""Bounding boxes: non-maximum suppression, and drawing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import poll
from graphexec.framework.primitives import Tensor, pad, static, zeros
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import describe
from graphexec.kernels.rules import check_rank, check_shape

# How much some boxes overlap some others. Both are given by index or slice, and broadcast.
Similarity = Callable[[Tensor, Tensor], Tensor]

_SHORTLIST = 128
# In halves of red, green and blue: yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
_PALETTE = ("220", "002", "200", "020", "101", "110", "100", "001", "022", "202")


def _intersection_over_union(boxes: Tensor) -> Similarity:
    """A box is any two opposite corners. One without area overlaps nothing."""
    corners = np.asarray(boxes).astype(np.float32).T
    top, left = np.minimum(corners[:2], corners[2:], order="C")
    bottom, right = np.maximum(corners[:2], corners[2:], order="C")
    areas = (bottom - top) * (right - left)

    def similarity(a: Tensor, b: Tensor) -> Tensor:
        height = np.maximum(np.minimum(bottom[a], bottom[b]) - np.maximum(top[a], top[b]), 0)
        shared = height * (np.minimum(right[a], right[b]) - np.maximum(left[a], left[b]))
        return np.fmax(np.maximum(shared, 0) / (areas[a] + areas[b] - shared), 0).astype(
            boxes.dtype, copy=False
        )

    return similarity


def _suppress(similarity: Similarity, scores: Tensor, most: int, overlap: float, floor: float) -> Tensor:
    """Return the best boxes that overlap no better one. Most are never reached, so go by shortlists."""
    waiting = np.flatnonzero(scores > floor)
    waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
    chosen = waiting[:0]
    while len(waiting) and len(chosen) < most:
        poll()
        size = _SHORTLIST if len(chosen) else min(most + most // 2, _SHORTLIST)
        shortlist, waiting = waiting[:size], waiting[size:]
        if len(chosen):
            shortlist = shortlist[~(similarity(shortlist, chosen[:, None]) > overlap).any(0)]
        clashes = np.triu(similarity(shortlist, shortlist[:, None]) > overlap, 1)
        kept = np.ones(len(shortlist), bool)
        for box in np.flatnonzero(clashes.any(1)):
            if kept[box]:
                kept[clashes[box]] = False
        chosen = np.concatenate([chosen, shortlist[kept]])
    return chosen[:most].astype(np.int32)


def _suppress_softly(
    boxes: Tensor, scores: Tensor, most: int, sigma: float, floor: float
) -> tuple[Tensor, Tensor]:
    """Each chosen box lowers the scores of those it overlaps, and removes none."""
    likely = np.flatnonzero(scores > floor)
    similarity, scores = _intersection_over_union(boxes[likely]), scores[likely]
    chosen, final = [], []
    for _ in range(min(most, len(likely))):
        poll()
        if not scores[box := scores.argmax()] > floor:
            break
        chosen.append(likely[box])
        final.append(scores[box])
        scores *= np.exp(-0.5 / sigma * np.square(similarity(slice(None), box)))
        scores[box] = scores[np.isnan(scores)] = -np.inf
    return np.array(chosen, np.int32), np.array(final, scores.dtype)


def _setting(x: Tensor, name: str, low: float = -np.inf, high: float = np.inf) -> Any:
    check_rank(x, 0, name)
    if (value := static(x)) < low or value > high:
        raise InvalidArgumentError(f"{name} must be in [{low}, {high}], but is {value}")
    return value


_count = partial(_setting, name="max_output_size", low=0)
_iou = partial(_setting, name="iou_threshold", low=0, high=1)
_floor = partial(_setting, name="score_threshold")


@kernel("NonMaxSuppressionV5")
def non_max_suppression_v5(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    soft_nms_sigma: Tensor,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    check_rank(scores, 1, "the scores")
    check_shape(boxes, (len(scores), 4), "the boxes")
    most, overlap, floor = _count(max_output_size), _iou(iou_threshold), _floor(score_threshold)
    if sigma := _setting(soft_nms_sigma, "soft_nms_sigma", low=0):
        chosen, final = _suppress_softly(boxes, scores, most, sigma, floor)
    else:
        final = scores[chosen := _suppress(_intersection_over_union(boxes), scores, most, overlap, floor)]
    padding = [(0, (most - len(chosen)) * pad_to_max_output_size)]
    return pad(chosen, padding), pad(final, padding), np.int32(len(chosen))


@kernel("NonMaxSuppressionV4")
def non_max_suppression_v4(*inputs: Tensor, pad_to_max_output_size: bool) -> tuple[Tensor, ...]:
    with_no_sigma = (*inputs, np.float32(0))
    return non_max_suppression_v5(*with_no_sigma, pad_to_max_output_size=pad_to_max_output_size)[::2]


@kernel("NonMaxSuppressionV3")
def non_max_suppression_v3(*inputs: Tensor) -> Tensor:
    return non_max_suppression_v4(*inputs, pad_to_max_output_size=False)[0]


@kernel("NonMaxSuppressionV2")
def non_max_suppression_v2(boxes: Tensor, scores: Tensor, *settings: Tensor) -> Tensor:
    return non_max_suppression_v3(boxes, scores, *settings, np.finfo(scores.dtype).min)


@kernel("NonMaxSuppression")
def non_max_suppression(*inputs: Tensor, iou_threshold: float) -> Tensor:
    return non_max_suppression_v2(*inputs, np.float32(iou_threshold))


@kernel("NonMaxSuppressionWithOverlaps")
def non_max_suppression_with_overlaps(
    overlaps: Tensor,
    scores: Tensor,
    max_output_size: Tensor,
    overlap_threshold: Tensor,
    score_threshold: Tensor,
) -> Tensor:
    check_rank(scores, 1, "the scores")
    check_shape(overlaps, (len(scores), len(scores)), "the overlaps")
    settings = (
        _count(max_output_size),
        _setting(overlap_threshold, "overlap_threshold"),
        _floor(score_threshold),
    )
    return _suppress(lambda a, b: np.asarray(overlaps)[a, b], np.asarray(scores), *settings)


@kernel("CombinedNonMaxSuppression")
def combined_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size_per_class: Tensor,
    max_total_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> tuple[Tensor, ...]:
    """Suppress within each class of each image. Return the best boxes, their scores, classes and count."""
    check_rank(scores, 3, "the scores")
    images, count, classes = scores.shape
    if boxes.shape not in ((images, count, 1, 4), (images, count, classes, 4)):
        raise InvalidArgumentError(f"boxes of {describe(boxes)} do not suit scores of {describe(scores)}")
    most = _setting(max_output_size_per_class, "max_output_size_per_class", low=1)
    total = _setting(max_total_size, "max_total_size", low=1)
    settings = min(most, total), total, _iou(iou_threshold), _floor(score_threshold)
    found = zeros((images, min(total, most * classes) if pad_per_class else total, 6), scores.dtype)
    counts = np.zeros(images, np.int32)
    for image in range(images):
        best = _detections(np.asarray(boxes[image]), np.asarray(scores[image]), *settings)
        found[image, : len(best)], counts[image] = best, len(best)
    return (
        np.clip(found[..., :4], 0, 1) if clip_boxes else found[..., :4],
        found[..., 4],
        found[..., 5],
        counts,
    )


def _detections(boxes: Tensor, scores: Tensor, most: int, total: int, overlap: float, floor: float) -> Tensor:
    """Return a row of corners, score and class for each of the best boxes that survive, in order."""
    best = np.zeros((0, 6), scores.dtype)
    for label in np.flatnonzero((scores > floor).any(0)):
        if len(likely := np.flatnonzero(scores[:, label] > floor)):
            corners, values = boxes[likely, label % boxes.shape[1]], scores[likely, label]
            chosen = _suppress(_intersection_over_union(corners), values, most, overlap, floor)
            rows = np.column_stack([corners[chosen], values[chosen], np.full(len(chosen), label)])
            best = np.concatenate([best, rows])
            best = best[np.argsort(-best[:, 4], kind="stable")[:total]]
            floor = best[-1, 4] if len(best) == total else floor  # Later classes must beat the last.
    return best


def _colours(given: Tensor, depth: int) -> Tensor:
    if given is not None:
        if given.ndim != 2 or given.shape[1] < depth:
            raise InvalidArgumentError(f"colors must be rows of {depth} channels, but is {describe(given)}")
        if given.size:
            return given[:, :depth]
    opaque = np.array([[*map(int, halves), 2] for halves in _PALETTE]) / 2
    return np.ones((1, 1)) if depth == 1 else opaque[:, :depth]


@kernel("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_bounding_boxes(images: Tensor, boxes: Tensor, colors: Tensor = None) -> Tensor:
    """Draw the parts of each outline that lie inside the image."""
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4):
        raise InvalidArgumentError(f"expected images of 1, 3 or 4 channels, but found {describe(images)}")
    check_rank(boxes, 3, "the boxes")
    check_shape(boxes, (len(images), boxes.shape[1], 4), "the boxes")
    (_, height, width, depth), canvas = images.shape, np.array(images)
    colours = _colours(colors, depth)
    edges = (np.asarray(boxes) * np.array([height - 1, width - 1] * 2, np.float32)).astype(np.int64)
    for image, box in np.ndindex(boxes.shape[:2]):
        poll()
        top, left, bottom, right = edges[image, box].tolist()
        if max(top, 0) <= bottom and max(left, 0) <= right:
            colour = colours[box % len(colours)]
            canvas[image, [y for y in (top, bottom) if 0 <= y < height], max(left, 0) : right + 1] = colour
            canvas[image, max(top, 0) : bottom + 1, [x for x in (left, right) if 0 <= x < width]] = colour
    return canvas
