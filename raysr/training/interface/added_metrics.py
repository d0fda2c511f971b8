"""The metrics that a file or `raysr eval` adds to a style's own, built and ready to call."""

import hashlib
import json
import math
from typing import Any

import torch
from torch import Tensor, nn

from raysr.config.parts import named_parameters
from raysr.data.seeding import seeded
from raysr.errors import InputError
from raysr.metrics.catalog import Metric
from raysr.metrics.config import ScoreConfig
from raysr.redaction import redact_values


class AddedMetric(Metric):
    """One such metric. It draws from generators of its own, so adding it changes no other number of a run."""

    def __init__(self, name: str, section: ScoreConfig, device: torch.device, **protocol: Any) -> None:
        super().__init__(name, section.direction, needs_reference=section.needs_reference)
        self.section = section
        self.advice = ""
        """Ends the message about an image that it cannot score."""
        self._device = device
        with seeded(device, "metric"):
            self._function = section.create(**protocol)
        if isinstance(self._function, nn.Module):
            self._function.to(device).eval()

    @property
    def settings(self) -> dict[str, Any]:
        return dict(redact_values(self.section.model_dump(mode="json", exclude_defaults=True)))

    @property
    def is_reproducible(self) -> bool:
        """Whether `facts` covers all that its scores depend on, given raysr's version."""
        return not self.section.is_user_code and self.section.type != "pyiqa"

    def facts(self) -> dict[str, Any]:
        """Its settings, and a hash of all that its scores depend on. Weights count by their content."""
        factory, supplied = self.section.factory, self.section.catalog.supplied
        defaults = {
            key: each.default for key, each in named_parameters(factory).items() if key not in supplied
        }
        counted = {key: value for key, value in self.settings.items() if defaults.get(key) != value}
        counted["better"] = self.direction
        if self.section.checks_weights:
            counted["weights"] = self._function.digest  # type: ignore[attr-defined]
        content = json.dumps(counted, sort_keys=True).encode()
        return {"settings": self.settings, "fingerprint": hashlib.sha256(content).hexdigest()[:16]}

    def of_image(self, output: Tensor, target: Tensor | None = None, *, linear: bool = False) -> float:
        """The score of one CHW image. Eight bits are too few for a `linear` one, so it is not rounded."""
        if not output.isfinite().all():
            return math.nan
        given = [output] if target is None or not self.needs_reference else [output, target]
        images = [image.float().clamp(0, 1).contiguous()[None] for image in given]
        if self.section.takes_saved_levels and not linear:
            images = [image.mul_(255).round_().div_(255) for image in images]
        return self._call(images)

    def of_set(self, first: Tensor, second: Tensor) -> float:
        """The score of a whole set, such as of embeddings and their labels. It gets copies."""
        given = (first, second) if self.needs_reference else (first,)
        return self._call([each.to(self._device, copy=True) for each in given])

    def _call(self, inputs: list[Tensor]) -> float:
        name = self.name
        try:
            with seeded(self._device, "metric"):
                value = self._function(*inputs)
        except InputError as error:
            raise InputError(f"{error}{self.advice}") from None
        except Exception as error:
            error.add_note(f"This came from the metric '{name}'.")
            raise
        try:
            return float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            gave = f"shape {list(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
            raise InputError(f"the metric '{name}' must give one number, but gave {gave}.") from None
