"""The versions of what a run folder stores. Raising one needs a migration and a test of it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from raysr.errors import InputError
from raysr.records import migrate
from raysr.storage.paths import StoredPath

ModelT = TypeVar("ModelT", bound=BaseModel)


@dataclass(frozen=True)
class Format:
    """A kind of stored file. Earlier versions of it are brought to the newest in memory, as they are read."""

    name: str
    migrations: tuple[Callable[[migrate.Content], migrate.Content], ...] = ()
    """From version 1 to 2, from 2 to 3, and so on."""

    @property
    def version(self) -> int:
        """The newest, which this raysr writes."""
        return len(self.migrations) + 1

    def check(self, content: Any, source: object) -> None:
        found = content.get("format") if isinstance(content, dict) else None
        if not isinstance(found, int) or found < 1:
            raise InputError(f"{source} is not a raysr {self.name}")
        if found > self.version:
            raise InputError(
                f"{source} is a {self.name} of format {found}, and this raysr reads up to format "
                f"{self.version}. Upgrade raysr."
            )

    def upgraded(self, content: Any, source: object) -> migrate.Content:
        """Stored content in the newest version."""
        self.check(content, source)
        try:
            for migration in self.migrations[content["format"] - 1 :]:
                content = migration(content)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{source} is damaged ({error!r}). Restore it, or use a new `name`.") from None
        return {**content, "format": self.version}

    def read_json(self, file: StoredPath) -> dict[str, Any]:
        # An object store is asked for the size first, so a file that is replaced just then comes cut short.
        text = before = None
        while True:
            try:
                text = file.read()
                content = json.loads(text)
            except FileNotFoundError:
                raise InputError(f"{file} is missing. Restore it, or use a new `name`.") from None
            except ValueError as error:
                if text == before:
                    problem = f"{file} is damaged ({error})"
                    raise InputError(f"{problem}. Restore it, or use a new `name`.") from None
                before = text
            else:
                return self.upgraded(content, file)

    def read_model(self, file: StoredPath, model: type[ModelT]) -> ModelT:
        return self.validate(self.read_json(file), model, file)

    @staticmethod
    def validate(content: dict[str, Any], model: type[ModelT], file: StoredPath) -> ModelT:
        try:
            return model.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
            raise InputError(f"{file} is damaged ({problem}). Restore it, or use a new `name`.") from None


RESULT = Format("result file", (migrate.result_from_1,))
SETTINGS = Format("settings file", (migrate.settings_from_1,))
ORIGIN = Format("file of an origin")
START = Format("start file", (migrate.start_from_1,))
RECENT = Format("file of recent changes")
REQUEST = Format("request")
HISTORY = Format("history file")
LAYOUT = Format("layout file")
MLFLOW_MODEL = Format("MLflow model")
CHECKPOINT = Format("checkpoint", (migrate.checkpoint_from_1,))
CARD = Format("model card", (migrate.card_from_1,))
STAGES = Format("list of stages", (migrate.stages_from_1,))
STAGE = Format("stage file")
FINGERPRINTS = Format("fingerprint file", (migrate.with_todays_facts,))
PROVENANCE = Format("provenance file")
