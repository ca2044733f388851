"""Images, PDFs and plain text."""

import io

from .contents import Contents, Unreadable

# No model reads more detail than this, and some refuse an image that has it.
IMAGE_PIXELS = 1568
PNG_BYTES = 2**20
MAX_TEXT_LENGTH = 200_000
# The least that any provider takes of a PDF itself.
PDF_PAGES, PDF_BYTES = 100, 10 * 2**20
# Those that office programs save in. Among all, a short file is often taken for a rare one.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman", "koi8-r", "cp874"),
    *("cp932", "euc-jp", "cp949", "gb18030", "big5hkscs", *(f"cp{page}" for page in range(1250, 1258))),
)


def encoding_of(data: bytes) -> str | None:
    """None if it is not text."""
    import chardet

    return chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS)["encoding"]


def is_tabbed(text: str) -> bool:
    """As a spreadsheet's "Unicode text" is."""
    lines = [line for line in text[:10_000].splitlines()[:-1] if line.strip()]
    return sum("\t" in line.lstrip() for line in lines) > len(lines) * 0.75


def plain_text(text: str) -> Contents:
    return Contents("text", text=text[: MAX_TEXT_LENGTH + 1])


def image(data: bytes) -> tuple[Contents, list[bytes]]:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        picture = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"))
    except UnidentifiedImageError:
        raise Unreadable("I can't open this kind of image. Send it as JPEG or PNG.") from None
    except Image.DecompressionBombError:
        raise Unreadable("The image has too many pixels. Send a smaller one.") from None
    picture.draft("RGB", (IMAGE_PIXELS, IMAGE_PIXELS))
    # Phones store a photo on its side. Saving it anew also drops the place where it was taken.
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    upright.thumbnail((IMAGE_PIXELS, IMAGE_PIXELS))
    page = Image.new("RGB", upright.size, "white")
    page.paste(upright, mask=upright)
    # Small print in a screenshot stays sharper in a PNG.
    for form in ("jpeg",) if picture.format == "JPEG" else ("png", "jpeg"):
        page.save(saved := io.BytesIO(), form, quality=85)
        if saved.tell() <= PNG_BYTES:
            break
    return Contents("image", media_type=f"image/{form}", pages=1), [saved.getvalue()]


def pdf(data: bytes) -> Contents:
    import pypdf

    document = pypdf.PdfReader(io.BytesIO(data))
    if document.is_encrypted and not document.decrypt(""):
        raise Unreadable("It is protected by a password. Send a copy without one.")
    pages: list[str] = []
    length = 0
    for number, page in enumerate(document.pages, 1):
        if text := page.extract_text().strip():
            pages.append(f"[Page {number}]\n{text}")
        if (length := length + len(text)) > MAX_TEXT_LENGTH:
            break
    count = len(document.pages)
    whole = count <= PDF_PAGES and len(data) <= PDF_BYTES and not document.is_encrypted
    text = "\n".join(pages).encode(errors="replace").decode()[: MAX_TEXT_LENGTH + 1]
    return Contents("pdf", text=text, media_type="application/pdf" if whole else "", pages=count)
