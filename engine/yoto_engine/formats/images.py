"""How one picture is read, in training and in serving: upright, 8 bits, grey or RGB, over white."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, TooLarge

Pixels = NDArray[np.uint8]
Shape = tuple[int, int, int]

#: Pillow knows many more, some through outside programs; an upload reaches only these decoders.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".pbm",
}


def decode(data: bytes, shape: Shape | None, limits: Limits) -> Pixels:
    """Decode a picture as `[height, width, channels]`, at its own size if `shape` is None."""
    with _opened(data, limits) as image:
        if shape:  # a JPEG decodes several times faster at a fraction of its size
            image.draft(None, (2 * max(shape[:2]),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        return _fit(_flatten(image), shape)


def shape_of(data: bytes, limits: Limits) -> Shape:
    """The shape that `decode` would give. It refuses the same files, at less cost."""
    with _opened(data, limits) as image:
        width, height = image.size
        is_reduced = image.draft(None, (1, 1)) is not None
        if is_reduced and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        ImageOps.exif_transpose(image, in_place=True)
        if not is_reduced:
            width, height = image.size
        return height, width, len(_flatten(image).getbands())


@contextmanager
def _opened(data: bytes, limits: Limits) -> Iterator[Image.Image]:
    try:
        with _open(data, limits) as image:
            limits.check("max_pixels", image.width * image.height, "the number of pixels in the image")
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLarge(
            f"the image has over {limits.max_pixels:,} pixels; make it smaller or raise YOTO_MAX_PIXELS"
        ) from None
    except (TooLarge, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders fail with a dozen unrelated types
        raise InvalidInput(
            f"the image is damaged, or is not one of {', '.join(FORMATS)}; save it again"
        ) from error


def _open(data: bytes, limits: Limits) -> Image.Image:
    """Open a picture. Pillow's own limit holds for the whole process, so it is raised only if it must be."""
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        if limits.max_pixels <= (Image.MAX_IMAGE_PIXELS or 0):
            raise
    Image.MAX_IMAGE_PIXELS = limits.max_pixels
    return Image.open(io.BytesIO(data), formats=FORMATS)


def conform(pixels: Pixels, shape: Shape | None, nearest: bool = False) -> Pixels:
    """Make pixels grey or RGB, scale them to cover `shape`, and crop them about the centre.

    With `nearest`, scaling makes no new values, as a mask of classes needs.
    """
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.shape == shape:
        return pixels
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise InvalidInput(
            f"an image is uint8 [height, width, 1 to 4 channels], not {pixels.dtype} {list(pixels.shape)}"
        )
    return _fit(_flatten(_image(pixels)), shape, nearest)


def middle(pixels: Pixels, height: int, width: int) -> Pixels:
    """The middle of a picture, never scaled. One that is too small is mirrored at its edges."""
    top, left = max(pixels.shape[0] - height, 0) // 2, max(pixels.shape[1] - width, 0) // 2
    cut = pixels[top : top + height, left : left + width]
    lacking = (0, height - cut.shape[0]), (0, width - cut.shape[1]), (0, 0)
    return cut if cut.shape[:2] == (height, width) else np.pad(cut, lacking, "symmetric")


def encode_png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    _image(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def to_bytes(values: NDArray[np.number], white: float) -> Pixels:
    """Scale values from 0 to `white` to uint8."""
    scaled = np.nan_to_num(values.astype(np.float32)).clip(0, white) * (255 / white)
    return np.asarray(np.rint(scaled), np.uint8)


def _image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _flatten(image: Image.Image) -> Image.Image:
    """The picture in mode L or RGB."""
    if image.mode[0] in "IF":  # `convert` would clip these where it should scale
        values = np.asarray(image)
        grey = to_bytes(values, 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255)
        grey[values == image.info.get("transparency", -1)] = 255
        return Image.fromarray(grey)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _fit(image: Image.Image, shape: Shape | None, nearest: bool = False) -> Pixels:
    if shape:
        height, width, channels = shape
        if image.size != (width, height):
            method = Image.Resampling.NEAREST if nearest else Image.Resampling.BICUBIC
            image = ImageOps.fit(image, (width, height), method)
        image = image.convert("L" if channels == 1 else "RGB")
    return np.array(image).reshape(image.height, image.width, -1)
