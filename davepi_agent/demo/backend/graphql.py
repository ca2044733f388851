"""Of GraphQL, only the errors for a query that declares variables and never uses them."""

import re

from .database import Database
from .errors import Json

_VARIABLE = re.compile(r"(\$\w+): (\w+)(?: = (\w+))?")


def validate(query: str, database: Database) -> Json:
    enums: dict[str, set[str]] = {}
    for name, table in database.tables.items():
        enums |= {f"{field[0].upper()}{field[1:]}State_{name}": set() for field in table.schema.rules.states}
        enums[f"SortConnection{name}Enum"] = {"_ID_ASC", f"{'__'.join(table.schema.rules.unique).upper()}_ASC"}
    invalid, unused = [], []
    for number, line in enumerate(query.splitlines(), 1):
        for found in _VARIABLE.finditer(line):
            variable, kind, value = found.groups()
            if kind not in enums:
                invalid.append(_error(f'Unknown type "{kind}".', number, found.start(2)))
            elif value and value not in enums[kind]:
                invalid.append(_error(f'Value "{value}" does not exist in "{kind}" enum.', number, found.start(3)))
            unused.append(_error(f'Variable "{variable}" is never used.', number, found.start()))
    return {"errors": invalid + unused}


def _error(message: str, line: int, offset: int) -> Json:
    place = {"line": line, "column": offset + 1}
    return {"message": message, "locations": [place], "extensions": {"code": "GRAPHQL_VALIDATION_FAILED"}}
