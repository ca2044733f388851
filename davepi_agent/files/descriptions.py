"""What the model is told of each kind of file. Whatever comes from the file itself is quoted or JSON."""

from collections.abc import Sequence

from davepi_agent.core.codec import compact
from davepi_agent.core.parts import quoted
from davepi_agent.data.previews import cut

from .contents import Sheet

# For all the sheets of a file together.
PREVIEW_BYTES = 3000
WARNINGS = 12


def sheets_text(sheets: Sequence[Sheet], names: Sequence[str]) -> str:
    lines = ["a spreadsheet. Query it in SQL, with column names in double quotes."]
    for sheet, name in zip(sheets, names, strict=True):
        view = {"sheet": sheet.name} if sheet.name else {}
        columns = {column.key: f"{column.kind} {column.currency}".strip() for column in sheet.columns}
        rows = [list(row.values()) for row in sheet.first_rows]
        preview = cut({"firstRows": rows}, max(PREVIEW_BYTES // len(sheets), 400))
        lines.append(f"Table {name}, {sheet.count:,} rows:")
        lines.append(quoted("\n".join([compact(view | {"columns": columns}), compact(preview)])))
        lines += [f"Note: {warning}" for warning in sheet.warnings[:WARNINGS]]
        if more := sheet.warnings[WARNINGS:]:
            lines.append(f"Note: {len(more)} more columns have such doubts. Check any text column before you use it.")
    return "\n".join(lines)


def excerpt(text: str, length: int) -> tuple[str, str]:
    """The text as the model gets it, and what its sender must be told."""
    if len(text) <= length:
        return quoted(text), ""
    limit = f"It is long, so only its first {length:,} characters were read."
    return f"{quoted(text[:length])}\n{limit}", limit
