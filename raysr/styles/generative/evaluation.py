"""The validators of `raysr eval` and `raysr compare`, which score saved generators as their runs did."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from raysr.config.fields import resolve_location
from raysr.config.reader import Document, read_yaml
from raysr.config.user_code import importing_only
from raysr.config.validation import validate
from raysr.errors import InputError
from raysr.styles.generative.config import TRAINING_SET, ImagesConfig, SampleScoringConfig, SquaresConfig
from raysr.styles.generative.data import ReferenceImages, held_out_part
from raysr.styles.generative.validator import DistributionValidator, create_extractor
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import SavedModel

log = logging.getLogger(__name__)

_FLAGS = ("extractor", "samples")


def sets_of_run(values: Mapping[str, Any]) -> dict[str, Any]:
    """The sets that a run with these settings is scored on."""
    data = values["data"]
    training = {key: value for key, value in data["train"].items() if key != "flip"}
    sets = {name: (f"data.val.{name}", images) for name, images in data.get("val", {}).items()}
    return {
        name: {"key": key, "images": images, "scoring": values["scoring"]}
        for name, (key, images) in (sets or {TRAINING_SET: ("data.train", training)}).items()
    }


def create_validators(
    models: Sequence[SavedModel], shape: tuple[int, int], options: Mapping[str, Any]
) -> list[DistributionValidator]:
    """All with one protocol. `shape` is the channels and the side of the models' images."""
    own = _chosen_set(options)
    scoring = _scoring(models, options, own.get("scoring", {}))
    cropping = [{"crop": "center", "resize": None} | model.description.get("data", {}) for model in models]
    values = {"channels": shape[0], "size": shape[1], **_agreed(cropping, ("crop", "resize"))}
    squares = validate(SquaresConfig, Document(values, {}))
    images = validate(ImagesConfig, Document(own["images"], {(): own["key"]}))
    if own["key"] == "data.train":
        images = held_out_part(images) or images
    reference = ReferenceImages.open(images, squares, scoring.samples, own["key"])
    components = Components.for_scoring(models[0].device)
    try:
        with importing_only(lambda name: "extractor" in options or models[0].trusts(name), models[0].file):
            extractor = create_extractor(scoring, components)
    except InputError as error:
        error.message += " In this command, --extractor takes the value of `scoring.extractor`."
        raise
    validators = [
        DistributionValidator(
            "",
            components,
            scoring,
            extractor,
            reference,
            noise_size=model.description["noise_size"],
            classes=len(model.description["class_names"]),
        )
        for model in models
    ]
    recorded = models[0].description.get("facts", {}).get("real_features")
    as_trained = own["key"] == "data.train" and len(models) == 1 and not options.keys() & _FLAGS
    if as_trained and recorded not in (None, validators[0].features_key[:16]):
        log.warning(f"The images or the extractor have changed since {models[0].file} was scored.")
    return validators


def _chosen_set(options: Mapping[str, Any]) -> Mapping[str, Any]:
    if "set" not in options:
        images = {"images": resolve_location(options["images"]), "split": options.get("split")}
        return {"key": "--images", "images": images}
    if "split" in options:
        raise InputError("--split goes with --images. Without that, the run's own sets are scored.")
    return dict(options["set"])


def _scoring(
    models: Sequence[SavedModel], options: Mapping[str, Any], of_first_run: Mapping[str, Any]
) -> SampleScoringConfig:
    recorded = [_recorded_scoring(model, of_first_run if model is models[0] else {}) for model in models]
    values = _agreed(recorded, ("repeats", "stretch"))
    for key in _FLAGS:
        found = [each[key] for each in recorded if key in each]
        if key in options:
            values[key] = options[key]
        elif any(value != found[0] for value in found):
            raise InputError(
                f"the models were scored with different `scoring.{key}`. Choose one with --{key}."
            )
        elif found:
            values[key] = found[0]
        elif key == "extractor" and (label := models[0].protocol.get(key)) not in (None, "inception"):
            raise InputError(
                f"{models[0].file} does not record the settings of its extractor, '{label}'. Give the run's "
                "`scoring.extractor` as --extractor, such as '{type: timm, backbone: resnet18.a1_in1k}'."
            )
    if isinstance(text := values.get("extractor"), str):
        values["extractor"] = read_yaml(text, "--extractor", numbered=False).values
    origins: dict[tuple[str, ...], str] = {(key,): f"--{key}" for key in _FLAGS if key in options}
    # What the user typed needs no --trust.
    with importing_only(lambda name: "extractor" in options or models[0].trusts(name), models[0].file):
        return validate(SampleScoringConfig, Document(values, origins))


def _recorded_scoring(model: SavedModel, of_run: Mapping[str, Any]) -> dict[str, Any]:
    """Older weights hold only their protocol, where a missing `stretch` means that they were stretched."""
    protocol = model.protocol
    scoring = dict(model.description.get("scoring", of_run))
    if protocol:
        scoring |= {"samples": protocol["generated"], "repeats": protocol["repeats"]}
    return {"repeats": 1} | scoring | {"stretch": protocol.get("stretch", bool(protocol))}


def _agreed(settings: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> dict[str, Any]:
    """Those of the keys on which all models agree."""
    differing = [key for key in keys if any(each[key] != settings[0][key] for each in settings)]
    for key in differing:
        log.warning(f"The models were scored with different `{key}`, so all get the default.")
    return {key: settings[0][key] for key in keys if key not in differing}
