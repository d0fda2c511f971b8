"""What a stored run trains, in a few words. This imports no torch."""

from typing import Any, NamedTuple

from raysr.config.composition import flatten, under_any
from raysr.records.result import NO_METRIC, RunRecord
from raysr.records.scores import ScoreKey
from raysr.records.settings import Settings
from raysr.storage.paths import StoredPath

_NOT_NETWORKS = ("data", "degradation", "losses", "optimizer", "optimizers", "callbacks", "metrics", "tune")
_MAIN_NETWORKS = ("generator", "generators", "trunk")


class ModelSummary(NamedTuple):
    """A sweep's is that of its winner. What a style lacks, or the folder does not tell, is None."""

    style: str | None = None
    network: str | None = None
    scale: int | None = None
    deciding_set: str | None = None

    @classmethod
    def of(cls, record: RunRecord, folder: StoredPath) -> "ModelSummary":
        settings = Settings.find(folder)
        values = flatten(settings.values if settings else {})
        swept = flatten(record.shipped_params(record.best)) if record.best else {}
        values |= {f"{key}.type" if f"{key}.type" in values else key: each for key, each in swept.items()}
        scale = values.get("scale")
        return cls(record.style, _network(values), scale if type(scale) is int else None, _set_of(record))

    def __str__(self) -> str:
        return (
            " ".join(filter(None, [self.style, self.network, f"x{self.scale}" if self.scale else None]))
            or "-"
        )


def _network(values: dict[str, Any]) -> str | None:
    """A style of the user's own names its sections freely, and `weights_key` tells a network's."""
    sections = [key.removesuffix(".weights_key") for key in values if key.endswith(".weights_key")]
    others = [key for key in sections if not under_any(key, _NOT_NETWORKS)]
    main = [key for key in sections if under_any(key, _MAIN_NETWORKS)] or others[:1]
    return "+".join(dict.fromkeys(str(values.get(f"{key}.type") or "?") for key in main)) or None


def _set_of(record: RunRecord) -> str | None:
    if record.metric == NO_METRIC:
        return None
    scored = (key for trial in record.trials for key in trial.last or trial.best or {})
    for key in (record.metric, *record.baseline, *scored):
        if "/" in key and record.metric in (key, ScoreKey.parse(key).metric):
            return ScoreKey.parse(key).set
    return next(iter(record.facts.get("validation_sets", {})), None)
