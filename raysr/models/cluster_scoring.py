"""`raysr eval --address`: the workers do what a training's ranks would share, and this process the rest.

Every worker opens the models and the validators as this process has. A task is then a pickled function, in
which those objects are only named, so that each worker puts its own in their place.
"""

import io
import itertools
import pickle
import re
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import cloudpickle
import torch

from raysr.config.user_code import is_reference
from raysr.data.images.problems import rewording_skip_bad
from raysr.errors import InputError
from raysr.models.portable import work_with_models
from raysr.networks.tiling import Network
from raysr.system.long_tasks import with_progress
from raysr.system.mapping import Mapper
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import SavedModel
from raysr.training.interface.style_model import StyleValidator
from raysr.training.interface.validator import ImageValidator, Validator

Call = tuple[int, Callable[[int], Any]]
"""A function, and for how many indices it is called."""
Request = tuple[Validator, Network | None]
"""The arguments of a report. None is the baseline."""


class ClusterScoring:
    """`reopen` gives a worker's validators for its models. `typed` is all that the user gave beside those."""

    def __init__(
        self,
        cluster: Mapper,
        models: Sequence[SavedModel],
        validators: Sequence[Validator],
        reopen: Callable[[Sequence[SavedModel]], Sequence[Validator]],
        typed: object,
    ) -> None:
        self._cluster, self._models, self._reopen = cluster, models, reopen
        self._fingerprints = [validator.fingerprint for validator in validators]
        self._names = {id(each): name for name, each in _known_objects(models, validators).items()}
        # A flag can hold YAML as text.
        self._code = list(filter(is_reference, re.findall(r"[\w.]+:\w+", repr(typed))))

    @torch.no_grad()
    @strict_fp32()
    @rewording_skip_bad("move them elsewhere")
    def reports(self, requests: Sequence[Request]) -> list[dict[str, Any]]:
        """What each validator's `report` gives. Starting the workers is slow, so most share one pass."""
        calls = {index: call for index, request in enumerate(requests) if (call := _only_call(*request))}
        results = dict(zip(calls, self._run(list(calls.values())), strict=True))
        reports = []
        for index, (validator, network) in enumerate(requests):
            if isinstance(validator, ImageValidator):
                reports.append(validator.report_of(validator.in_order(results[index])))
            elif index in results:
                reports.append(results[index][0])
            else:
                validator.components.map_elsewhere = lambda count, compute: self._run([(count, compute)])[0]
                with validator.explaining_memory():
                    reports.append(validator.report(network))
        return reports

    def _run(self, calls: Sequence[Call]) -> list[list[Any]]:
        pickled = io.BytesIO()
        _NamingPickler(pickled, self._names).dump([function for _, function in calls])
        setup = partial(_set_up, self._reopen, self._fingerprints, pickled.getvalue())
        work = work_with_models(self._models, setup, code=self._code)
        items = [(call, index) for call, (count, _) in enumerate(calls) for index in range(count)]
        results = iter(list(with_progress(self._cluster.map(work, items), "Scoring", len(items))))
        return [list(itertools.islice(results, count)) for count, _ in calls]


def _only_call(validator: Validator, network: Network | None) -> Call | None:
    """All the work of a report, where that is known beforehand."""
    if isinstance(validator, ImageValidator):
        return len(validator.batches), partial(validator.score_batch, network)
    if isinstance(validator, StyleValidator):  # a user's `evaluate` cannot be divided
        return 1, partial(_whole_report, validator, network)
    return None


def _whole_report(validator: Validator, network: Network | None, _: int) -> dict[str, Any]:
    with validator.explaining_memory():
        return validator.report(network)


def _known_objects(models: Sequence[SavedModel], validators: Sequence[Validator]) -> dict[Hashable, object]:
    """What holds weights, images or a device, under names that are the same in every process."""
    known: dict[Hashable, object] = {("module", index): model.module for index, model in enumerate(models)}
    for index, validator in enumerate(validators):
        parts = {name: each for name, each in vars(validator).items() if type(each).__module__ != "builtins"}
        known |= {(index, "part", name): each for name, each in parts.items()}
        known |= {(index, "metric", each.name): each for each in validator.added}
        known |= {(index, "validator"): validator, (index, "device"): validator.components.device}
    return known


class _NamingPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, names: dict[int, Hashable]) -> None:
        super().__init__(file)
        self._names = names

    def persistent_id(self, value: object) -> Hashable | None:
        return self._names.get(id(value))


class _NamingUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, known: dict[Hashable, object]) -> None:
        super().__init__(io.BytesIO(content))
        self._known = known

    def persistent_load(self, name: Hashable) -> object:
        return self._known[name]


def _set_up(
    reopen: Callable[[Sequence[SavedModel]], Sequence[Validator]],
    fingerprints: list[str],
    pickled: bytes,
    *models: SavedModel,
) -> Callable[[tuple[int, int]], Any]:
    validators = reopen(models)
    if [validator.fingerprint for validator in validators] != fingerprints:
        raise InputError("it finds other images at the same path.")
    functions = _NamingUnpickler(pickled, _known_objects(models, validators)).load()

    @torch.no_grad()
    @strict_fp32()
    def compute(item: tuple[int, int]) -> Any:
        call, index = item
        return functions[call](index)

    return compute
