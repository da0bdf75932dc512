"""A tensor's summary as HTML: its range, a histogram, and a picture if it has one."""

from __future__ import annotations

import base64
import io

from graphexec.analysis import Histogram, Summary
from graphexec.graph.tensors import Array
from graphexec.views.markup import Markup, join, table, tag

_WIDTH, _HEIGHT = 240, 54


def summary_view(summary: Summary) -> Markup:
    rows = [("type", summary.type + ", varies" * summary.shape_varies), ("value", summary.preview)]
    if summary.min is not None and summary.min != summary.max:
        rows.append(("range", f"{summary.min:.4g} to {summary.max:.4g}"))
    if summary.mean is not None and summary.shape:
        rows.append(("mean", f"{summary.mean:.4g}"))
    if "float" in summary.dtype or "complex" in summary.dtype:
        rows.append(("not finite", f"{summary.nans:,} NaN, {summary.infs:,} inf"))
    has_spread = summary.histogram is not None and len(summary.histogram.counts) > 1
    return join(
        [
            table(rows),
            _histogram(summary.histogram) if summary.histogram and has_spread else None,
            None if summary.image is None else _image(summary.image),
        ]
    )


def _histogram(histogram: Histogram) -> Markup:
    step, tallest = _WIDTH / len(histogram.counts), max(histogram.counts)
    heights = [max(1.0, _HEIGHT * count / tallest) if count else 0 for count in histogram.counts]
    bars = "".join(
        f"M{at * step:.1f} {_HEIGHT}v-{h:.1f}h{step - 1:.1f}v{h:.1f}z" for at, h in enumerate(heights)
    )
    ends = (
        tag("text", f"{edge:.3g}", x=x, y=_HEIGHT + 12, text_anchor=anchor, font_size=10, fill="#8b94a5")
        for edge, x, anchor in ((histogram.edges[0], 0, "start"), (histogram.edges[-1], _WIDTH, "end"))
    )
    content = tag("path", d=bars, fill="#3e7bfa", opacity=0.8), ends
    return tag("svg", content, width=_WIDTH, height=_HEIGHT + 14, role="img", aria_label="histogram")


def _image(pixels: Array) -> Markup:
    from PIL import Image

    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    across = round(pixels.shape[1] * 160 / max(pixels.shape[:2]))
    return tag(
        "img", src=source, alt="the tensor as a picture", width=across, style="image-rendering:pixelated"
    )
