"""Reads pictures of text with the `tesseract` program."""

import io
import os
import shutil
from typing import TYPE_CHECKING

from threadkeep import limits
from threadkeep.errors import DocumentError
from threadkeep.extras import needs_extra
from threadkeep.parsers.parsed import Parsed, check_limit
from threadkeep.parsers.text import tidy
from threadkeep.threads import current_cancellation

if TYPE_CHECKING:
    from PIL.Image import Image

HOW_TO_INSTALL = (
    "To read scans and images, install the tesseract program: `apt install tesseract-ocr`, "
    "`brew install tesseract` or `winget install tesseract-ocr.tesseract`."
)
CAUTION = "The text was recognised from a picture, so check names and numbers."
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_SECONDS_A_PAGE = 120


def is_installed() -> bool:
    return shutil.which("tesseract") is not None


def no_text() -> DocumentError:
    """The error for a file that gave no text but may show some."""
    if is_installed():
        return DocumentError("it has no text layer, and OCR found no text.", "no_text_layer")
    return DocumentError(f"it has no text layer. {HOW_TO_INSTALL}", "no_text_layer")


def parse_image(data: bytes) -> Parsed:
    pages = image_pages(data) if is_installed() else []
    if not any(pages):
        raise no_text()
    starts = [sum(len(page) + 2 for page in pages[:number]) for number in range(len(pages))]
    return Parsed("\n\n".join(pages), {}, starts if len(pages) > 1 else (), (), [CAUTION])


def image_pages(data: bytes) -> list[str]:
    """The text of each page of a picture. Only a TIFF has more than one."""
    with needs_extra("documents", "Reading images"):
        from PIL import Image, ImageOps
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError:
        problem = f"it is past the limit of {limits.DOCUMENT_PIXELS:,} pixels."
        raise DocumentError(problem, "too_large") from None
    count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    check_scanned_pages(count)
    pages = []
    for number in range(count):
        image.seek(number)
        check_limit(image.width * image.height, limits.DOCUMENT_PIXELS, "pixels")
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data:
            paper = Image.new("RGBA", upright.size, "white")
            upright = Image.alpha_composite(paper, upright.convert("RGBA"))
        pages.append(recognise(upright))
    return pages


def check_scanned_pages(count: int) -> None:
    check_limit(count, limits.DOCUMENT_SCANNED_PAGES, "scanned pages", "too_many_pages")


def recognise(image: "Image") -> str:
    """The text in a picture. The program gets bare pixels, and never a user's file."""
    import subprocess

    current_cancellation().check()
    image.convert("L").save(pixels := io.BytesIO(), "PPM")
    languages = os.environ.get("THREADKEEP_OCR_LANGUAGES") or "eng"
    try:
        done = subprocess.run(
            ["tesseract", "stdin", "stdout", "--psm", "1", "-l", languages],
            input=pixels.getvalue(),
            capture_output=True,
            timeout=_SECONDS_A_PAGE,
            env={"OMP_THREAD_LIMIT": "1", **os.environ},  # Its threads only slow each other down.
        )
    except subprocess.TimeoutExpired:
        raise DocumentError(f"OCR took over {_SECONDS_A_PAGE} s a page.", "too_large") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[:300]
        raise DocumentError(f"tesseract failed: {said}", "unreadable")
    return tidy(done.stdout.decode(errors="replace"))
