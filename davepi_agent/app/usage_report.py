"""The usage log over a period, with people as the operator knows them."""

from dataclasses import replace
from datetime import timedelta

from davepi_agent.core.model import UsageReport
from davepi_agent.davepi.connection import DavepiConnection
from davepi_agent.engine.spending.usage import UsageLog


async def usage_report(log: UsageLog, days: int, davepi: DavepiConnection | None, limit: int | None) -> UsageReport:
    today = log.today()
    period = tuple(today - timedelta(back) for back in reversed(range(days)))
    links = await davepi.linking.links.all() if davepi and davepi.linking else []
    emails = {f"user:{link.account}": link.email for link in links if link.email}
    rows = [row for day in period for row in await log.of(day)]
    named = (replace(row, person=emails.get(row.person, row.person)) for row in rows)
    return UsageReport(period, tuple(named), limit or None)
