"""The demo's business: a made-up supplier of coffee equipment. The same figures each time, dated from today."""

import random
from datetime import UTC, datetime, timedelta

from .backend import SampleBackend, User

AGENT_KEY = "demo"

PLACES = (
    "Alder",
    "Bayside",
    "Copper",
    "Driftwood",
    "Elm Street",
    "Foxglove",
    "Granite",
    "Harbor",
    "Juniper",
    "Lantern",
)
TRADES = ("Cafe", "Hotel", "Bakery", "Offices")
FIRST_NAMES = ("Amara", "Ben", "Chloe", "Diego", "Elif", "Farid", "Grace", "Hana", "Ivan", "Jo", "Kofi", "Lena")
LAST_NAMES = ("Okafor", "Lindqvist", "Tanaka", "Moreau", "Patel", "Rossi", "Novak", "Haddad", "Kim", "Walsh")
STAFF = ("maya", "oscar", "priya")
PRODUCTS = (
    ("Duo espresso machine", "ESP-2", 6400, "Machines"),
    ("Trio espresso machine", "ESP-3", 9800, "Machines"),
    ("Office bean-to-cup machine", "BTC-1", 3200, "Machines"),
    ("Batch brewer", "BRW-1", 1450, "Machines"),
    ("Flat burr grinder", "GRN-F", 1190, "Grinders"),
    ("Conical burr grinder", "GRN-C", 1690, "Grinders"),
    ("House blend, 1 kg", "BEAN-H", 24.5, "Coffee"),
    ("Ethiopia single origin, 1 kg", "BEAN-E", 36, "Coffee"),
    ("Decaf blend, 1 kg", "BEAN-D", 27.5, "Coffee"),
    ("Water filter cartridge", "FLT-1", 89, "Supplies"),
    ("Cleaning tablets", "CLN-1", 18.9, "Supplies"),
    ("Milk jug, 600 ml", "JUG-6", 22, "Supplies"),
)
# What is sold, and its usual price.
OFFERS = (
    ("Espresso machine", 9000),
    ("Grinder upgrade", 3000),
    ("Yearly bean supply", 14000),
    ("Service plan", 2400),
    ("Barista training", 1200),
    ("Full bar fit-out", 32000),
)
FOREIGN_DEALS = (("EUR", 12_400.5), ("eur", 8_150), ("JPY", 1_850_000), ("usd", 6_200), ("EUR", 3_999.99))
OPEN_STAGES = {"lead": 4, "qualified": 3, "proposal": 2, "negotiation": 1}
FAULTS = (
    ("Machine leaks water", "Water pools under the drip tray overnight."),
    ("Grinder is jammed", "The burrs stop after a few seconds."),
    ("Late bean delivery", "This week's order has not arrived."),
    ("Wrong amount on invoice", "The agreed discount is missing."),
    ("Low steam pressure", "Milk takes twice as long to heat."),
    ("Filter needs replacing", "The water warning light is on."),
)
PRIORITIES = {"low": 3, "normal": 8, "high": 3, "urgent": 2}
PERSONA = {
    "identity": "You are Robin, the assistant of Kestrel Coffee Supply, which equips cafes, hotels and offices.",
    "style": "Friendly and brief. Lead with the figure, then say what it covers.",
    "avoid": "Do not promise discounts or delivery dates.",
    "defaults": "Amounts are in US dollars.",
}
MEMORY = "The open pipeline is every deal that is neither won nor lost. Maya handles urgent tickets."
SKILLS = (
    (
        "Pipeline review",
        "Sum up the sales pipeline for the weekly meeting.",
        "1. Chart the open deals' total by stage.\n2. List the five largest.\n3. Name any past their expected close.",
    ),
    (
        "Ticket triage",
        "Decide which support tickets to handle first.",
        "1. List the tickets that are open or in progress.\n2. Put urgent ones first, then the oldest.",
    ),
)


def seed(backend: SampleBackend, user: User, deals: int = 300, untidy: bool = False) -> None:
    """Give the user accounts, contacts, products, tickets and that many deals, and the agent its persona."""
    business = _Business(backend, user)
    business.add_products()
    accounts = [business.add_account(f"{place} {trade}") for place in PLACES for trade in TRADES]
    for _ in range(60):
        business.add_ticket(business.random.choice(accounts))
    for _ in range(deals):
        business.add_deal(business.random.choice(accounts))
    business.add_agent()
    if untidy:
        business.add_untidy(accounts)


class _Business:
    def __init__(self, backend: SampleBackend, user: User) -> None:
        self.random = random.Random(7)
        self._backend = backend
        self._user = user
        self._midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        self._names: dict[str, str] = {}
        self._contacts: dict[str, str] = {}

    def add_products(self) -> None:
        for name, sku, price, category in PRODUCTS:
            self._add("product", 500, name=name, sku=sku, price=price, manufacturer="Kestrel", categories=[category])

    def add_account(self, name: str) -> str:
        age = self.random.randint(420, 900)
        account = self._add("account", age, accountName=name, description=f"{name.split()[-1]} customer")
        first, last = self.random.choice(FIRST_NAMES), self.random.choice(LAST_NAMES)
        email = f"{first}@{name.replace(' ', '')}.example".lower()
        self._names[account] = name
        self._contacts[account] = self._add("contact", age, first_name=first, last_name=last, company=name, email=email)
        return account

    def add_deal(self, account: str) -> None:
        offer, price = self.random.choice(OFFERS)
        is_open = self.random.random() < 0.35
        length = self.random.randint(14, 60)
        age = self.random.randint(1, 70) if is_open else length + self.random.randint(1, 360)
        self._add(
            "deal",
            age,
            parentAccountId=account,
            title=f"{offer} for {self._names[account]}",
            amount=round(price * self.random.uniform(0.6, 1.6) / 50) * 50,
            stage=self._pick(OPEN_STAGES if is_open else {"won": 2, "lost": 1}),
            expectedCloseAt=self._days_ago(age - length - (30 if is_open else 0)),
            **({} if is_open else {"closedAt": self._days_ago(age - length)}),
        )

    def add_ticket(self, account: str) -> None:
        title, body = self.random.choice(FAULTS)
        is_open = self.random.random() < 0.4
        age = self.random.randint(1, 14) if is_open else self.random.randint(6, 120)
        self._add(
            "ticket",
            age,
            title=f"{title} at {self._names[account]}",
            body=body,
            priority=self._pick(PRIORITIES),
            status=self.random.choice(("open", "in_progress") if is_open else ("resolved", "closed")),
            assigneeId=self.random.choice(STAFF),
            reporterId=self._contacts[account],
            **({} if is_open else {"resolvedAt": self._days_ago(age - self.random.randint(1, 5))}),
        )

    def add_untidy(self, accounts: list[str]) -> None:
        """What real data gathers: other currencies and spellings, days among times, gaps and deleted records."""
        abroad = self.add_account("MÜLLER Kaffeehaus")
        for number, (currency, amount) in enumerate(FOREIGN_DEALS):
            account, age = accounts[number] if currency == "usd" else abroad, 20 + 45 * number
            day = self._days_ago(age).date().isoformat()
            sold = {"title": f"Yearly bean supply for {self._names[account]}", "amount": amount, "currency": currency}
            dates = {"expectedCloseAt": day, "closedAt": day if number % 2 else self._days_ago(age)}
            deal = self._add("deal", age + 30, parentAccountId=account, stage="won", **sold, **dates)
            for kind in ("call", "meeting"):
                self._add(
                    "activity", age + 5, type=kind, subject="Tasting", dealId=deal, occurredAt=self._days_ago(age + 5)
                )
        mistake = {"title": "Entered twice", "amount": 99_000, "stage": "won", "deletedAt": self._days_ago(9)}
        self._add("deal", 10, parentAccountId=abroad, **mistake)
        for age, (status, assignee) in enumerate((("reopened", "Maya"), ("reopened", None), ("open", None)), 1):
            title, body = FAULTS[age]
            people = {"assigneeId": assignee, "reporterId": self._contacts[abroad]}
            self._add("ticket", age, title=f"{title} at {self._names[abroad]}", body=body, status=status, **people)

    def add_agent(self) -> None:
        self._add("agentPersona", 30, agentKey=AGENT_KEY, **PERSONA)
        self._add("agentMemory", 7, agentKey=AGENT_KEY, body=MEMORY)
        for name, description, body in SKILLS:
            self._add("skill", 20, agentKey=AGENT_KEY, name=name, description=description, body=body, status="approved")

    def _add(self, resource: str, age: int, **record: object) -> str:
        return str(self._backend.insert(self._user, resource, record | {"createdAt": self._days_ago(age)})["_id"])

    def _days_ago(self, days: int) -> datetime:
        """A moment in office hours."""
        return self._midnight + timedelta(days=-days, minutes=self.random.randint(9 * 60, 17 * 60))

    def _pick(self, weights: dict[str, int]) -> str:
        return self.random.choices(list(weights), list(weights.values()))[0]
