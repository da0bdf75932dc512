"""Decoding and encoding images. As in TensorFlow, the data decides the format, whichever op is given it.

The op decides the rank, but in every op a WebP has an axis of frames and a JPEG XL has none.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from graphexec.arrays.primitives import Tensor
from graphexec.errors import InvalidArgumentError, UnimplementedError
from graphexec.formats.images import bmp, gif, jpeg, jxl, png, webp
from graphexec.formats.images.pixels import UINT8, check_channels
from graphexec.framework.registry import kernel
from graphexec.graph.attrs import as_bytes
from graphexec.graph.dtypes import DType, describe
from graphexec.kernels.elements import text_of
from graphexec.kernels.rules import check_rank, check_shape, vector
from graphexec.limits import check_size
from graphexec.system.polling import poll

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": re.escape(png.SIGNATURE),
    "GIF": b"GIF8",
    "BMP": b"BM",
    "WebP": b"(?s)RIFF....WEBP",
    "JPEG XL": b"|".join(map(re.escape, jxl.SIGNATURES)),
}
_STARTS = {kind: re.compile(signature).match for kind, signature in _SIGNATURES.items()}
_ALL_BUT_BMP = ("JPEG", "PNG", "GIF", "WebP", "JPEG XL")
_NEWER = ("WebP", "JPEG XL")


def _identify(contents: Tensor, accepted: Collection[str]) -> tuple[str, bytes]:
    data = text_of(contents, "the contents")
    for kind in accepted:
        if _STARTS[kind](data):
            return kind, data
    raise InvalidArgumentError(f"expected {' or '.join(accepted)} data, but it begins with {data[:8]!r}")


def _decoded(
    contents: Tensor,
    accepted: Collection[str],
    channels: int,
    dtype: DType = UINT8,
    all_frames: bool = True,
    decode_jpeg: Callable[[bytes, int], Tensor] = jpeg.decode,
) -> tuple[str, Tensor]:
    """Return the format and the pixels. A GIF or a WebP has an axis of frames."""
    check_channels("an image", channels, 1, 3, 4)
    kind, data = _identify(contents, accepted)
    if kind in _NEWER and dtype != UINT8:
        raise InvalidArgumentError(f"{kind} can be decoded only to uint8, not to {dtype}")
    decoders: dict[str, Callable[[bytes, int], Tensor]] = {
        "JPEG": decode_jpeg,
        "PNG": partial(png.decode, wide=dtype != UINT8),
        "GIF": partial(gif.decode, all_frames=all_frames),
        "BMP": bmp.decode,
        "WebP": partial(webp.decode, all_frames=all_frames),
        "JPEG XL": jxl.decode,
    }
    return kind, _converted(decoders[kind](data, channels), dtype)


def _still(kind: str, pixels: Tensor) -> Tensor:
    if kind == "GIF" and len(pixels) > 1:
        raise InvalidArgumentError(f"the GIF has {len(pixels)} frames; use DecodeGif or DecodeImage")
    return pixels[0] if kind == "GIF" else pixels


def _converted(pixels: Tensor, dtype: DType) -> Tensor:
    if pixels.dtype == dtype:
        return pixels
    check_size(pixels.shape, dtype)
    return pixels * dtype.type(256 if dtype == np.uint16 else 1 / np.iinfo(pixels.dtype).max)


@kernel("DecodeImage")
def decode_image(contents: Tensor, *, channels: int, dtype: DType, expand_animations: bool) -> Tensor:
    _, pixels = _decoded(contents, _SIGNATURES, channels, dtype, expand_animations)
    return pixels if expand_animations or pixels.ndim == 3 else pixels[0]


@kernel("DecodePng")
def decode_png(contents: Tensor, *, channels: int, dtype: DType) -> Tensor:
    return _still(*_decoded(contents, _ALL_BUT_BMP, channels, dtype))


@kernel("DecodeGif")
def decode_gif(contents: Tensor) -> Tensor:
    kind, pixels = _decoded(contents, _ALL_BUT_BMP, 3)
    return pixels[None] if kind in ("JPEG", "PNG") else pixels


@kernel("DecodeBmp")
def decode_bmp(contents: Tensor, *, channels: int) -> Tensor:
    return _decoded(contents, ["BMP", *_NEWER], channels)[1]


@kernel("DecodeWebP", "DecodeJxl")
def decode_webp_or_jxl(contents: Tensor, *, channels: int) -> Tensor:
    return _decoded(contents, [*_NEWER, "JPEG", "PNG"], channels)[1]


@kernel("DecodeJpeg", "DecodeAndCropJpeg")
def decode_jpeg(
    contents: Tensor,
    crop_window: Tensor = None,
    *,
    channels: int,
    ratio: int,
    fancy_upscaling: bool,
    try_recover_truncated: bool,
    acceptable_fraction: float,
    dct_method: str,
) -> Tensor:
    if ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"ratio must be 1, 2, 4 or 8, but is {ratio}")
    if dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise InvalidArgumentError(f"dct_method must be INTEGER_FAST or INTEGER_ACCURATE, not {dct_method!r}")

    if crop_window is not None:
        check_shape(crop_window, (4,), "crop_window")
    crop = None if crop_window is None else vector(crop_window, "crop_window")

    def decode(data: bytes, channels: int) -> Tensor:
        if (try_recover_truncated or acceptable_fraction < 1) and jpeg.is_cut_short(data):
            raise UnimplementedError("the JPEG is cut short, and recovering part of one is not implemented")
        return jpeg.decode(data, channels, ratio, dct_method != "INTEGER_ACCURATE", fancy_upscaling, crop)

    return _still(*_decoded(contents, ["JPEG"] if crop else _ALL_BUT_BMP, channels, decode_jpeg=decode))


@kernel("ExtractJpegShape")
def extract_jpeg_shape(contents: Tensor, *, output_type: DType) -> Tensor:
    return np.array(jpeg.shape(_identify(contents, ["JPEG"])[1]), output_type)


@kernel("EncodePng")
def encode_png(images: Tensor, *, compression: int) -> Tensor:
    if not -1 <= compression <= 9:
        raise InvalidArgumentError(f"compression must be in [-1, 9], but is {compression}")
    if images.ndim < 3 or not images.size or images.shape[-1] > 4:
        raise InvalidArgumentError(f"expected images of 1 to 4 channels, but found {describe(images)}")
    files = np.empty(images.shape[:-3], object)
    for index in np.ndindex(files.shape):
        poll()
        files[index] = png.encode(np.asarray(images)[index], compression)
    return files


@kernel("EncodeJpeg")
def encode_jpeg(
    image: Tensor,
    *,
    quality: int,
    format: str = "",
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> Tensor:
    depths = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}[format]
    if (
        image.ndim != 3
        or image.shape[2] not in depths
        or not 0 < min(image.shape) <= max(image.shape) <= 65500
    ):
        raise InvalidArgumentError(
            f"expected an image of {' or '.join(map(str, depths))} channels, not {describe(image)}"
        )
    if not 0 <= quality <= 100:
        raise InvalidArgumentError(f"quality must be in [0, 100], but is {quality}")
    if density_unit != "in":
        raise UnimplementedError("a density in centimetres is not implemented")
    data = jpeg.encode(
        np.asarray(image),
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling and image.shape[2] == 3 else "4:4:4",
        dpi=(x_density, y_density),
        xmp=as_bytes(xmp_metadata),
    )
    return np.array(data, object)


@kernel("EncodeJpegVariableQuality")
def encode_jpeg_variable_quality(image: Tensor, quality: Tensor) -> Tensor:
    check_rank(quality, 0, "quality")
    return encode_jpeg(image, quality=int(quality))
