"""Tables and charts as the JSON that clients are sent."""

from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Column, Table, Visual

from .charts import vega_lite


def payload(visual: Visual) -> JsonObject:
    if isinstance(visual, Table):
        return _table(visual)
    return {"type": "chart", "title": visual.title, "vegaLiteSpec": vega_lite(visual), "note": visual.note}


def _table(table: Table) -> JsonObject:
    """Rows hold raw values. `formats` says how to show the columns that are not plain text."""
    return {
        "type": "table",
        "title": table.title,
        "columns": [{"key": column.key, "label": column.label} for column in table.columns],
        "rows": list(table.rows),
        "totalRows": table.total_rows,
        "formats": {column.key: _format(column) for column in table.columns if column.kind != "text"},
        "note": table.note,
    }


def _format(column: Column) -> JsonObject:
    if column.kind == "money":
        return {"kind": "money", "currency": column.currency, "currencyKey": column.currency_key}
    if column.kind == "date":
        return {"kind": "date", "timeZone": column.zone} | ({"dates": column.dates} if column.dates != "auto" else {})
    return {"kind": column.kind} | ({"plain": True} if column.plain else {})
