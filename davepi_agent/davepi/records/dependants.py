"""What refers to the records that are about to be deleted. The backend leaves those references dangling."""

from collections.abc import Callable, Sequence

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.storage.codec import Json, compact

from ..client.backend import Backend
from ..client.catalog import Catalog
from .card_layout import name_of
from .snapshots import chunks

NAMED = 3


async def dependants(
    backend: Backend, caller: Caller, catalog: Catalog, name: str, ids: Sequence[str], may_use: Callable[[str], bool]
) -> list[str]:
    """A sentence for each kind of record that refers to any of these."""
    links = {
        (child, field)
        for child, resource in catalog.resources.items()
        for field, target in resource.references.items()
        if target == name
    } | {(each.target, each.foreign_key) for each in catalog.resources[name].relations.values() if each.foreign_key}

    async def describe(child: str, field: str) -> str:
        pages: list[Json] = await together(
            backend.call(caller, f"list_{child}", {"filter": {field: {"$in": some}}, "perPage": NAMED})
            for some in chunks(list(ids))
        )
        if not (count := sum(page["totalResults"] for page in pages)):
            return ""
        rows = [row for page in pages for row in page["results"]][:NAMED] if may_use(f"list_{child}") else []
        names = ", ".join(compact(name_of(catalog.resources[child], row)) for row in rows)
        examples = f": {names}{', …' * (count > NAMED)}" if names else ""
        what = f"{child} records refer" if count > 1 else f"{child} record refers"
        whom = f"these {name} records" if len(ids) > 1 else "it"
        return f"{count:,} {what} to {whom}, and will be left pointing at nothing{examples}"

    known = [
        (child, field)
        for child, field in sorted(links)
        if child in catalog.resources and field in catalog.resources[child].writable
    ]
    return list(filter(None, await together(describe(*link) for link in known)))
