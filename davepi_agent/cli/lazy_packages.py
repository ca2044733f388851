"""Imports only the parts of an SDK that are used.

An SDK's packages re-export thousands of generated classes, cloud clients and servers that the agent never touches. In
full, Anthropic's alone takes 60 MB and over a second. Only the command line does this, since it owns its process.
"""

import ast
import importlib
import importlib.util
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from pydantic import BaseModel

# Packages whose `__init__` does nothing that their modules depend on.
LAZY = re.compile(r"(anthropic|openai)(\.lib(\._tracing)?|\.types(\..+)?)?|mcp(\.(client|server))?|httpcore2")
# Imported by name by a client, and called only while spans are recorded. Its module needs 700 others.
LAZY_FUNCTIONS = ("finish_api_call_span",)


def install() -> None:
    # Nor does it touch most of the MCP SDK's 500 models, so each is built when it is first used.
    BaseModel.model_config["defer_build"] = True
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if LAZY.fullmatch(name) else None
        if spec and spec.submodule_search_locations and type(spec.loader) is SourceFileLoader:
            spec.loader = _LazyPackage(name, spec.loader.path)
        return spec


class _LazyPackage(SourceFileLoader):
    """Follows one import of `__init__` for each name that is asked for. Any other name runs the whole file."""

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> object:
            if name in self._imports:
                source, original = self._imports[name]

                def load() -> Any:
                    return getattr(importlib.import_module(source, self.name), original)

                value = (lambda *args, **kwargs: load()(*args, **kwargs)) if name in LAZY_FUNCTIONS else load()
            elif importlib.util.find_spec(f"{self.name}.{name}"):
                value = importlib.import_module(f"{self.name}.{name}")
            else:
                if vars(module).pop("__getattr__", None):
                    SourceFileLoader.exec_module(self, module)
                return getattr(module, name)
            setattr(module, name, value)
            return value

        vars(module)["__getattr__"] = find

    @cached_property
    def _imports(self) -> dict[str, tuple[str, str]]:
        """For each name, the module that it comes from and its name there."""
        return {
            alias.asname or alias.name: ("." * statement.level + statement.module, alias.name)
            for statement in ast.parse(self.get_data(self.path)).body
            if isinstance(statement, ast.ImportFrom) and statement.module
            for alias in statement.names
        }
