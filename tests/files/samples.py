"""Small files of each kind, made in memory."""

import io
import wave

import openpyxl
import pypdf
from PIL import Image
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

# Enough of an Ogg file to be recognised as one.
VOICE = b"OggS\0\x02" + bytes(22) + b"OpusHead" + bytes(200)


def workbook(formats=(), merges=(), **sheets):
    """`formats` has pairs of a cell on the first sheet and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    for cell, form in formats:
        book.worksheets[0][cell].number_format = form
    for cells in merges:
        book.worksheets[0].merge_cells(cells)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def picture(form="PNG", size=(40, 30), **options):
    Image.new("RGB", size, "teal").save(saved := io.BytesIO(), form, **options)
    return saved.getvalue()


def pdf(text, pages=1, password=None):
    def entries(**values):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in values.items()})

    writer = pypdf.PdfWriter()
    font = entries(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for _ in range(pages):
        page, stream = writer.add_blank_page(300, 200), DecodedStreamObject()
        stream.set_data(f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = entries(Font=entries(F1=font))
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


def recording():
    with wave.open(saved := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(800))
    return saved.getvalue()
