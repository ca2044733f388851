"""A spreadsheet as people save it gives the same table as a clean one, or says what is doubtful."""

import csv
import io
import zipfile
from datetime import date, datetime
from pathlib import Path

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from davepi_agent.core.visuals import Column
from davepi_agent.files import worker
from davepi_agent.files.contents import Unreadable
from davepi_agent.files.numbers import read_number
from davepi_agent.render.xlsx import to_xlsx
from tests.files.samples import workbook

FIXTURES = Path(__file__).parents[1] / "fixtures"
HEADER = ["Name", "Postcode", "Amount", "Contacted"]
KINDS = ["text", "text", "number", "date"]
ROWS = [
    ["Zoë Müller, Bäckerei Süß", "01067", 1234.5, "2026-03-31"],
    ["Total", "28013", 1200, "2026-04-03"],
    ["René Côté; Café Été", "10115", -45.1, "2025-12-01"],
]
STYLES = {
    "plain": (",", "{}", "%Y-%m-%d", {}),
    "german": (";", "{:,.2f}", "%d.%m.%Y", {",": ".", ".": ","}),
    "french": (";", "{:,.2f}", "%d/%m/%Y", {",": "\xa0", ".": ","}),
    "swiss": ("\t", "{:,.2f}", "%d.%m.%y", {",": "'"}),
    "american": (",", "{:,.2f}", "%m/%d/%Y", {}),
    "words": ("|", "{}", "%d %B %Y", {}),
}


def read(data, name="leads.csv"):
    """The first sheet's columns, rows and warnings."""
    contents, blobs = worker.read(name, data.encode() if isinstance(data, str) else data)
    sheet = contents.sheets[0]
    return sheet.columns, [list(orjson.loads(row).values()) for row in blobs[0].splitlines()], " ".join(sheet.warnings)


def same_as_clean(data, name="leads.csv"):
    columns, rows, warnings = read(data, name)
    assert ([each.key for each in columns], [each.kind for each in columns], rows) == (HEADER, KINDS, ROWS)
    return warnings


@settings(max_examples=60)
@given(
    style=st.sampled_from(list(STYLES)),
    saved=st.sampled_from(
        [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n"), ("mac-roman", "\r")]
    ),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Leads 2026"]], [["Leads", "", "", ""], ["Exported:", "1.4.2026", "", ""], []]]),
    gap=st.sampled_from([[], [[]], [["", "", "", ""]], [["  "]], [HEADER]]),
    total=st.sampled_from([None, "Total", "Summe", ""]),
)
def test_any_mix_of_spellings_gives_the_same_table(style, saved, quoting, title, gap, total):
    (delimiter, amounts, dates, marks), (encoding, ending) = STYLES[style], saved

    def amount(value):
        return amounts.format(value).translate(str.maketrans(marks))

    rows = [[name, code, amount(value), date.fromisoformat(day).strftime(dates)] for name, code, value, day in ROWS]
    totals = [[total, "", amount(2389.4), ""]] * (total is not None)
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([*title, HEADER, rows[0], *gap, *rows[1:], *totals])
    warnings = same_as_clean(text.getvalue().encode(encoding))
    assert ("Totals" in warnings, "Above the header" in warnings) == (bool(totals), bool(title))
    assert ("encoding is a guess" in warnings) == (not encoding.startswith("utf"))


def test_every_kind_of_workbook_gives_the_same_table():
    rows = [[name, int(code), value, date.fromisoformat(day)] for name, code, value, day in ROWS]
    untidy = [["Leads"], [], HEADER, [None, None, "€"], *rows, ["Total", None, 2389.4], [], ["Source: the fair"]]
    data = workbook([("B5", "00000")], Leads=untidy, Empty=[], Hidden=[["a"], [1]], Stock=[["SKU"], ["A-1"]])
    assert "1 hidden" in same_as_clean(data, "leads.xlsx")
    assert [sheet.name for sheet in worker.read("no-extension", data)[0].sheets] == ["Leads", "Stock"]
    for name in ("leads.xls", "leads.ods"):
        same_as_clean((FIXTURES / name).read_bytes(), name)


@pytest.mark.parametrize(
    ("text", "values", "warning"),
    [
        ("Due;N\n03/04/2026;a\n05/06/2026;b", ["03/04/2026", "05/06/2026"], "day or the month first"),
        ("Due;Sent\n03/04/2026;31/03/2026\n05/06/2026;01/02/2026", ["2026-04-03", "2026-06-05"], ""),
        ("Due;N\n13/04/2026;a\n05/16/2026;b", ["13/04/2026", "05/16/2026"], "mixes ways"),
        ("Qty;N\n1.200;a\n17;b", ["1.200", "17"], "thousands or decimals"),
        ("Qty;Price\n1.200;9,99\n17;1,50", [1200, 17], ""),
        ("Qty,Price\n1.200,9.99\n17,1.50", [1.2, 17], ""),
        ("Qty;N\n1;a\n2;b\n3;c\nabout 4;d", ["1", "2", "3", "about 4"], 'row 5 holds "about 4"'),
        ("Qty;N\n(12);a\nn/a;b\n１２．５;c", [-12, None, 12.5], "read as empty"),
        ("Rate;N\n15%;a\n7,5 %;b", [0.15, 0.075], "fractions"),
        ("Ref;N\n1234567890123456789;a\n5;b", ["1234567890123456789", "5"], ""),
        ('Phone;N\n+4930123456;a\n="0301";b', ["+4930123456", "0301"], ""),
        ("Date;N\n46112;a\n46115;b", ["2026-03-31", "2026-04-03"], "day numbers"),
        ("Paid to date;N\n46112;a\n46115;b", [46112, 46115], "may hold dates"),
        ("sep=;\nAt;N\n3/31/26 2:05 PM;a\n4/1/26 12:00 AM;b", ["2026-03-31T14:05:00", "2026-04-01T00:00:00"], ""),
        ("Name,N\nAnn\xa0Lee\0,1\nBo,2", ["Ann Lee", "Bo"], ""),
        ("Name,City\nAcme,Bonn\nStudio 54", ["Acme", "Studio 54"], ""),
        ("A-100\nB-200\nC-300", ["A-100", "B-200", "C-300"], "no header"),
    ],
)
def test_a_column_is_typed_only_where_the_file_settles_it(text, values, warning):
    _, rows, warnings = read(text)
    assert [row[0] for row in rows] == values
    assert warning in warnings if warning else not warnings


def test_merged_cells_are_read_as_they_look():
    rows = [["Sales"], ["Region", "Q1", None, "Budget"], [None, "Sales", "Cost"], ["North", 1, 2, 9], [None, 3, 4]]
    columns, rows, _ = read(workbook(merges=["A1:D1", "A2:A3", "B2:C2", "A4:A5", "D4:D5"], Sales=rows), "a.xlsx")
    assert [each.key for each in columns] == ["Region", "Q1 Sales", "Q1 Cost", "Budget"]
    assert rows == [["North", 1, 2, 9], ["North", 3, 4, None]]


def test_amounts_keep_their_currencies():
    columns, rows, _ = read("Fee;Cost;fee currency\n€5,50;2,50 €;a\n£7;3 €;b")
    assert [(each.kind, each.currency or each.currency_key) for each in columns if each.kind != "text"] == [
        ("money", "Fee currency_"),
        ("money", "EUR"),
    ]
    assert rows == [[5.5, "EUR", 2.5, "a"], [7, "GBP", 3, "b"]]


@given(st.integers(-(10**14), 10**14), st.sampled_from(["", ".", " ", "'"]))
def test_a_number_is_read_back_exactly(cents, thousands):
    written = f"{cents / 100:,.2f}".translate(str.maketrans({",": thousands, ".": ","}))
    assert read_number(written).comma == cents / 100


def test_what_cannot_be_a_table_is_refused_with_the_cause(monkeypatch):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(3 * 2**20))
    monkeypatch.setattr("davepi_agent.files.workbooks.MAX_UNPACKED_BYTES", 2**21)
    for name, data, cause in [
        ("a.xlsx", packed.getvalue(), "unpacks to more than 2 MB"),
        ("a.xlsx", workbook(Empty=[]), "no rows"),
        ("a.xlsx", workbook(Far=[["a"], *[[]] * 9000, {"XFD": "b"}]), "stray cell"),
        ("a.xls", b"<html><table></table></html>", "web page"),
        ("a.csv", b'a,b\n1,"2\n3,4\n', "row 2 is never closed"),
        ("a.csv", b"a," * 600 + b"\n" + b"1," * 600, "500 columns"),
        ("a.csv", b"", "empty"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            worker.read(name, data)


def test_a_downloaded_workbook_has_types_and_no_formulas():
    columns = [Column("name", "=Name"), Column("n", "N", "number"), Column("at", "At", "date", zone="Europe/Berlin")]
    names = ["=1+1", "#N/A", "a_x0041_\x1b", "01067"]
    rows = [{"name": name, "n": 1.5, "at": "2026-03-31T12:00:00Z"} for name in names]
    book = CalamineWorkbook.from_filelike(io.BytesIO(to_xlsx(columns, [*rows, {"n": 10**18, "at": "2026-03-10"}])))
    assert book.get_sheet_by_index(0, load_merged_cells=False).to_python() == [
        ["=Name", "N", "At"],
        *([name, 1.5, datetime.fromisoformat("2026-03-31T14:00")] for name in names),
        ["", str(10**18), date(2026, 3, 10)],
    ]
