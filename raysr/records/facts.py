"""Import these from `raysr.records.scores`."""

from raysr.records.scores import baseline_name, scored_alike
from raysr.records.scores import metric_fingerprints as metric_facts

__all__ = ["baseline_name", "metric_facts", "scored_alike"]
