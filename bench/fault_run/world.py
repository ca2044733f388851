"""What every kind of traffic shares, and what each must provide."""

from dataclasses import dataclass

from .cluster import Balancer
from .faults import Backend, Dice, Model, Slack, Telegram, WhatsApp
from .person import PASSWORD
from .script import Script


@dataclass(frozen=True)
class Tenant:
    user: object
    # The text of its one record.
    secret: str


class World:
    def __init__(self, seed, people_each, running):
        self.seed, self.people_each, self.running = seed, people_each, running
        self.dice, self.script = Dice(seed), Script()
        self.backend, self.model = Backend(self.dice), Model(self.dice, self.script)
        self.slack, self.telegram, self.whatsapp = Slack(self.dice), Telegram(self.dice), WhatsApp(self.dice)
        self.replicas, self.people, self.tenants = [], [], []
        # The replicas' settings, and the tables of their agent.toml.
        self.settings, self.agent_file = {}, []
        self.url = ""

    async def start(self):
        backend = self.backend
        for resource in ("secret", "note"):
            backend.add_schema(resource, {"text": "String"})
        for number in range(self.people_each):
            self.tenants.append(
                tenant := Tenant(backend.add_user(f"t{number}@example.com", PASSWORD), f"secret{number}x")
            )
            backend.insert(tenant.user, "secret", {"text": tenant.secret})
        for part in (backend, self.model, self.slack, self.telegram, self.whatsapp):
            await self._serve(part)
        self.url = await self.balance("http")
        self.settings |= {"davepi_url": backend.url, "agent_link_base_url": self.url} | self.model.settings()

    async def balance(self, channel):
        """The one URL of a channel's port on all the replicas."""
        return (await self._serve(Balancer(self.replicas, channel))).url

    def populate(self, kind, sharing=2, count=None):
        """Add people of one class, `sharing` of them to a tenant."""
        first, count = len(self.people), count or self.people_each
        group = [kind(self, first + place, self.tenants[place // sharing]) for place in range(count)]
        for place, person in enumerate(group):
            person.neighbour = group[place - 1]
            self.running.push_async_callback(person.http.close)
        self.people += group
        return group

    async def _serve(self, part):
        await part.start()
        self.running.push_async_callback(part.stop)
        return part


class Traffic:
    """One kind of traffic: a module in `traffic/`, named in its `KINDS`. Each stage is optional."""

    def __init__(self, world):
        self.world = world

    async def prepare(self):
        """Before the replicas start: add people, requests for them to make, settings, records or agent.toml tables."""

    def begin(self):
        """Everyone is linked, and the faults are about to start."""

    def calm(self):
        """The faults have ended, and everyone is about to ask a last question."""

    async def finish(self):
        """The replicas are still up. Wait for what is owed, and fetch what is to be checked."""

    def violations(self):
        """Each is (kind, description). The checker has those that hold for every message."""
        return ()

    def figures(self):
        """Counts for the report, by title."""
        return {}
