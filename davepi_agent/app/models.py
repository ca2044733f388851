"""Chooses the model for the agent and for each specialist."""

from collections.abc import Collection, Sequence

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.model import Model
from davepi_agent.providers import create_model
from davepi_agent.providers.presets import NAMED
from davepi_agent.providers.settings import ModelSettings

from .agent_file import SpecialistEntry
from .environment import Environment


class Models:
    """Makes each model once, however many specialists name it."""

    def __init__(self, environment: Environment, team: Sequence[SpecialistEntry]) -> None:
        self._environment, self._team = environment, team
        self._made: dict[tuple[str, str | None], Model] = {}

    @property
    def in_use(self) -> Collection[Model]:
        return self._made.values()

    @property
    def by_name(self) -> dict[str, Model]:
        return {name or provider: model for (provider, name), model in self._made.items()}

    def of(self, specialist: SpecialistEntry | None = None) -> Model:
        settings = self._environment.read(ModelSettings)
        provider = (specialist and specialist.provider) or settings.llm_provider
        inherited = settings.llm_model if provider == settings.llm_provider else None
        name = (specialist and specialist.model) or inherited
        if (provider, name) not in self._made:
            chosen = {"llm_provider": provider, "llm_model": name}
            providers = {settings.llm_provider, *(each.provider for each in self._team if each.provider)}
            if provider in NAMED and not providers.issubset(NAMED):
                # They are meant for the team's other provider.
                chosen |= {"llm_base_url": None, "llm_mode": None}
            try:
                self._made[provider, name] = create_model(settings.model_copy(update=chosen))
            except ConfigError as error:
                raise ConfigError(f"Specialist {specialist.key!r}: {error}" if specialist else str(error)) from None
        return self._made[provider, name]

    async def close(self) -> None:
        for model in self.in_use:
            await model.close()
