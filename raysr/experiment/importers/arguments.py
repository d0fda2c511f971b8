"""Translates the arguments of a network or a loss into those of its counterpart here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from raysr.config.parts import Catalog, named_parameters
from raysr.experiment.importers.options import Options


@dataclass(frozen=True)
class Counterpart:
    """The built-in type that replaces another program's, and how their arguments differ."""

    name: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The other program's, under the names here, where they differ from those here."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    choices: Mapping[str, Mapping[Any, Mapping[str, Any]]] = field(default_factory=dict)
    """For an argument, each of its values that can be carried over, and the arguments that it becomes."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Arguments that the type here lacks, with the value that it behaves as."""
    unused: Collection[str] = ()
    """Arguments that do not change what is computed."""

    def translate(self, options: Options, catalog: Catalog) -> dict[str, Any]:
        """The section, from the keys that are still unread. It refuses any that the type here lacks."""
        accepted = named_parameters(catalog.find(self.name))
        section: dict[str, Any] = {"type": options.located(self.name, "type")}
        for key in options.unread():
            name = self.renamed.get(key, key)
            if key in self.choices:
                section |= self._chosen(options, key)
            elif name in accepted:
                section[name] = options.copy(key)
            elif key in self.unused:
                options.ignore(key)
            elif key not in self.fixed:
                options.refuse(key, f"'{self.name}' has no such argument here")
            elif options.get(key) != self.fixed[key]:
                options.refuse(key, f"can only be {str(self.fixed[key]).lower()} here")
        return section | {key: value for key, value in self.defaults.items() if key not in section}

    def _chosen(self, options: Options, key: str) -> Mapping[str, Any]:
        for value, arguments in self.choices[key].items():
            if options.get(key) == value:
                return arguments
        options.refuse(key, f"can only be {' or '.join(map(str, self.choices[key]))} here")
        return {}


def as_written(options: Options) -> dict[str, Any]:
    """The section of a class of the user's own, which keeps its arguments."""
    return {key: options.copy(key) for key in ("type", *options.unread())}
