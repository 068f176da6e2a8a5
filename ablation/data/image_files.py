"""Recognises and decodes single image files. Errors complete a sentence about data.source."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, ImageSequence

from ablation.data.units import to_float32
from ablation.errors import BadInput

Size = tuple[int, int]  # width and height

# The grey levels that can replace transparency, in order of preference.
BACKGROUNDS = (255, 0, 128, 64, 192)
_MIN_CONTRAST = 24  # the mean distance from the background, in grey levels, of content that is visible

_IMAGE_SUFFIXES = frozenset({
    "apng", "avif", "bmp", "dds", "dib", "gif", "j2k", "jfif", "jp2", "jpe", "jpeg", "jpg", "pbm", "pcx",
    "pfm", "pgm", "png", "pnm", "ppm", "qoi", "sgi", "tga", "tif", "tiff", "webp",
})  # fmt: skip
# These count as images, so that they are an error and not a silent gap in the data.
_UNSUPPORTED_SUFFIXES = frozenset({
    "arw", "cr2", "cr3", "dcm", "dicom", "dng", "emf", "eps", "exr", "fit", "fits", "hdr", "heic", "heif",
    "jxl", "nef", "nii", "orf", "raf", "rw2", "svg", "wmf",
})  # fmt: skip
# Annotations, backups and partial downloads. Any other file is identified by its content.
_IGNORED_SUFFIXES = frozenset({"bak", "crdownload", "csv", "json", "md", "orig", "part", "tmp", "txt", "xml"})
_DECODERS = {"PNG": "png_decode", "TIFF": "tiff_decode", "JPEG2000": "jpeg2k_decode"}  # in imagecodecs
_FORMATS_WITH_SIGNATURE = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000")


class DecodedImage(NamedTuple):
    pixels: NDArray[Any]  # (H, W, 3) of uint8, or with more than 8 bits (H, W, 1 or 3) of float32
    # For an image with transparency: whether it is invisible on each of BACKGROUNDS.
    invisible_on: NDArray[np.bool_] | None = None


def is_ignored_file(file: str) -> bool:
    return _get_suffix(file) in _IGNORED_SUFFIXES or file.endswith("~")


def is_image_file(file: str) -> bool:
    suffix = _get_suffix(file)
    if suffix in _IMAGE_SUFFIXES or suffix in _UNSUPPORTED_SUFFIXES:
        return True
    if not is_ignored_file(file):
        with suppress(Image.UnidentifiedImageError), Image.open(file, formats=_FORMATS_WITH_SIGNATURE):
            return True
    return False


def read_size(file: str) -> Size:
    """Return the size of the upright image without decoding it."""
    with _open_image(file) as image:
        # A PNG file may store EXIF at its end, where `getexif` alone would decode the pixels to reach it.
        is_rotated = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return (image.height, image.width) if is_rotated else image.size


def decode_image(file: str, size: Size, background: int) -> DecodedImage:
    """Return the upright image, scaled and cropped to `size`, on the grey level `background`."""
    with _open_image(file) as image:
        if image.format == "TIFF" and _count_pages(image) > 1:
            raise ValueError("it is a stack of several pages; put such data in an .npz file")
        if (pixels := _read_high_bit_depth(image, file)) is not None:
            return _convert_high_bit_depth(pixels, image, size, background)
        image.draft(None, (2 * max(size),) * 2)  # a large JPEG is decoded at a fraction of its size
        image.load()
        if "exif" in image.info or image.format == "TIFF":
            ImageOps.exif_transpose(image, in_place=True)
        if not image.has_transparency_data:
            return DecodedImage(_fit_image(image if image.mode == "RGB" else image.convert("RGB"), size))
        rgba = np.asarray(image := image.convert("RGBA"))
        if not _has_alpha_channel_in_use(rgba, 255):
            return DecodedImage(_fit_image(image.convert("RGB"), size))
        image = Image.alpha_composite(Image.new("RGBA", image.size, (background,) * 3), image)
        return DecodedImage(_fit_image(image.convert("RGB"), size), _find_hiding_backgrounds(rgba, 255))


def _get_suffix(file: str) -> str:
    return file.lower().removesuffix(".gz").rpartition(".")[2]


@contextmanager
def _open_image(file: str) -> Iterator[Image.Image]:
    if (suffix := _get_suffix(file)) in _UNSUPPORTED_SUFFIXES:
        raise BadInput(f"has {file}, and .{suffix} images are not supported; convert them to PNG or TIFF")
    try:
        with Image.open(file) as image:
            yield image
    # imagecodecs raises subclasses of RuntimeError.
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        raise BadInput(f"has {file}, which cannot be read as an image: {error}") from None


def _count_pages(image: Image.Image) -> int:
    """Count the pages of the first page's size. Smaller ones are thumbnails."""
    sizes = [page.size for page in ImageSequence.Iterator(image)]
    image.seek(0)
    return sizes.count(sizes[0])


def _fit_image(image: Image.Image, size: Size) -> NDArray[Any]:
    return np.asarray(image if image.size == size else ImageOps.fit(image, size))


def _read_high_bit_depth(image: Any, file: str) -> NDArray[Any] | None:
    """Return the pixels as (H, W, C), or None if they are unsigned bytes.

    Pillow reduces colour images to 8 bits, and ignores the sign of some TIFF files.
    """
    is_grey = image.mode.startswith(("I", "F"))
    match image.format:
        case "PNG":
            needs_codec = not is_grey and ";16" in image.tile[0].args
        case "TIFF":
            bit_counts = image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))
            needs_codec = max(bit_counts) > 8 or 2 in image.tag_v2.get(ExifTags.Base.SampleFormat, ())
        case "PPM" if image.mode == "RGB" and image.tile[0].codec_name != "raw":
            if image.tile[0].args[1] > 255:
                raise ValueError(
                    "colour PPM files of more than 8 bits are not supported; convert them to PNG"
                )
            return None
        case other:
            needs_codec = other == "JPEG2000"
    if not needs_codec:
        return np.atleast_3d(np.asarray(image)) if is_grey else None
    import imagecodecs

    decode = getattr(imagecodecs, _DECODERS[image.format])
    pixels = np.atleast_3d(decode(Path(file).read_bytes()))
    is_planar = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    if is_planar and len(image.getbands()) > 1:
        pixels = np.moveaxis(pixels, 0, -1)
    return None if pixels.dtype == np.uint8 else pixels


def _convert_high_bit_depth(
    pixels: NDArray[Any], image: Image.Image, size: Size, background: int
) -> DecodedImage:
    if image.mode == "CMYK":
        raise ValueError("CMYK images of more than 8 bits are not supported; convert them to RGB")
    invisible_on = None
    if pixels.shape[-1] in (2, 4):
        white = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
        if image.has_transparency_data and _has_alpha_channel_in_use(pixels, white):
            invisible_on, alpha = _find_hiding_backgrounds(pixels, white), pixels[..., -1:] / white
            pixels = alpha * pixels + (1 - alpha) * (background / 255 * white)
        pixels = pixels[..., :-1]
    orientation, channels = image.getexif().get(ExifTags.Base.Orientation, 1), []
    for values in np.moveaxis(to_float32(pixels), -1, 0):
        (channel := Image.fromarray(values)).getexif()[ExifTags.Base.Orientation] = orientation
        channels.append(_fit_image(ImageOps.exif_transpose(channel), size))
    return DecodedImage(np.stack(channels, -1), invisible_on)


def _has_alpha_channel_in_use(pixels: NDArray[Any], white: int) -> bool:
    """Some programs write an alpha channel of zeros under an ordinary image."""
    alpha, colours = pixels[..., -1], pixels[..., :-1]
    return bool(alpha.min() < white and (alpha.any() or (colours == colours[0, 0]).all()))


def _find_hiding_backgrounds(pixels: NDArray[Any], white: int) -> NDArray[np.bool_]:
    content = pixels[pixels[..., -1] > 0]
    if not len(content):
        return np.zeros(len(BACKGROUNDS), bool)
    content = content[:: 1 + len(content) // 4096] * (255 / white)
    distances = np.abs(content[:, :-1, None] - BACKGROUNDS).max(axis=1)
    return np.asarray(np.average(distances, axis=0, weights=content[:, -1]) < _MIN_CONTRAST)
