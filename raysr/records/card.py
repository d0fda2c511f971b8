"""The model card: what a weights file or a checkpoint says of the model that it holds."""

import json
from collections.abc import Callable, Iterable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from raysr.records.exposure import Exposure, SeenImages
from raysr.records.formats import CARD
from raysr.records.migrate import card_of_checkpoint
from raysr.records.reports import Scores
from raysr.records.scores import Facts, ScoreKey
from raysr.redaction import redact_values


class ModelCard(BaseModel):
    """It is stored as one JSON object, in which the values of `Style.saved_model` lie beside these keys."""

    model_config = ConfigDict(extra="allow", frozen=True)

    style: str = ""
    """Empty where the file is no model, as that of a GAN's discriminators is not."""
    step: int | None = None
    scores: Scores = {}
    """Those of this very step, if it was validated."""
    metric: str | None = None
    """The deciding score."""
    facts: Facts = {}
    config: dict[str, Any] = {}
    """The trial's resolved keys, without those that only say how it was run."""
    holds: dict[str, str] = {}
    """The name of each of the trial's networks in the file, by its prefix."""
    unsaved: dict[str, dict[str, Any] | None] = {}
    """By key, the sections whose network is in no checkpoint, such as a teacher's. None if it is unknown."""
    probe_outputs: dict[str, dict[str, Any]] = {}
    """The probe of each part by its prefix, which is empty for the whole module."""
    seen_images: SeenImages | None = None
    """None in a file that is handed on. Its `facts` then still tell the very set that chose it."""

    @property
    def values(self) -> dict[str, Any]:
        """What `Style.saved_model` gave beside the module."""
        return dict(self.model_extra or {})

    @classmethod
    def parse(cls, text: str | bytes, source: object) -> Self:
        """Raises `InputError` for a later format, and `ValueError` or another for what is no card."""
        content = json.loads(text)
        content["format"] = int(content["format"])
        return cls.model_validate({k: v for k, v in CARD.upgraded(content, source).items() if k != "format"})

    @classmethod
    def of_checkpoint(cls, state: dict[str, Any], source: object, like: "Callable[[], ModelCard]") -> Self:
        """`like` gives another card of the same trial, for what the checkpoint does not say itself."""
        return cls.parse(card_of_checkpoint(state, lambda: like().as_text()), source)

    def as_text(self) -> str:
        return json.dumps({**redact_values(self.model_dump()), "format": CARD.version})

    def changed(self, **changes: Any) -> Self:
        """A copy with other fields or values."""
        return self.model_validate(self.model_dump() | changes)

    def exposure(self, fingerprint: str, digests: Iterable[str], own_name: str = "") -> Exposure | None:
        """Whether the model has met a set with this hash and these images, or its run's own of this name."""
        recorded = self.facts.get("validation_sets", {})
        names = [name for name in recorded if fingerprint and fingerprint.startswith(str(recorded[name]))]
        deciding = [ScoreKey.parse(self.metric).set] if self.metric else []
        seen = self.seen_images or SeenImages(chosen_sets=deciding)
        return seen.exposure([*names, own_name] if own_name else names, digests)

    def prefix_of(self, network: str) -> str | None:
        """Where the named network lies in the file. None if it is not there."""
        return next((prefix for prefix, name in self.holds.items() if name == network), None)

    def section_of(self, network: str) -> dict[str, Any]:
        """The type and arguments of the named network. Empty if the values do not have them."""
        values = self.values
        named = values["networks"] if isinstance(values.get("networks"), dict) else {}
        section = {"generator": values.get("network"), **values, **named}.get(network)
        return section if isinstance(section, dict) and "type" in section else {}


RESERVED_KEYS = frozenset({*ModelCard.model_fields, "format"})
"""What `Style.saved_model` cannot call a value."""
