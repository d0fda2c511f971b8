"""Reading and checking the `stages` section."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field

from raysr.config.composition import flatten, split_key
from raysr.config.fields import Location, Name, RunName, Section
from raysr.config.reader import Document, KeyPath
from raysr.config.validation import validate
from raysr.errors import InputError, suggest
from raysr.records.folder import REPORT_FILE, STAGE_LIST_FILE

MAX_STAGES = 100

_EXAMPLE = "`stages: {psnr: {}, gan: {train: {steps: 400}}}`"
OF_THE_WHOLE_RUN = ("name", "output", "extends", "stages")


class StageKeys(Section):
    """One entry of `stages`. Its other keys are merged over the file's, as with `extends`."""

    model_config = ConfigDict(extra="allow")

    best_of: Name | None = None
    """An earlier stage that is a sweep. This stage trains its winner's settings at the file's length."""
    start_from: bool | Name | None = None
    """The earlier stage whose weights this one starts from; `false` for none. Default: the stage before,
    or with `best_of` the one that the sweep started from."""
    from_winner: bool = False
    """Start every trial from the earlier sweep's winner, even where both sweep the same points and seeds."""


class _WholeRun(Section):
    model_config = ConfigDict(extra="allow")

    name: RunName
    output: Location
    stages: dict[Name, StageKeys] = Field(min_length=1)


@dataclass(frozen=True)
class Stage:
    """One entry of `stages`, read."""

    name: str
    own: Document
    """The keys that it sets."""
    source: str | None = None
    """The stage that it takes weights from."""
    best_of: str | None = None
    repeats_start: bool = False
    """Whether it starts as the sweep of `best_of` did."""
    from_winner: bool = False

    @property
    def needs(self) -> list[str]:
        return [name for name in dict.fromkeys([self.source, self.best_of]) if name]


class StageList(NamedTuple):
    """A file with `stages`, read."""

    name: str
    output: str
    common: Document
    """The keys above the stages."""
    stages: dict[str, Stage]


def read_stages(document: Document, **context: Any) -> StageList:
    _check_entries(document)
    whole = validate(_WholeRun, document, **context)
    common = Document({k: v for k, v in document.values.items() if k != "stages"}, document.origins)
    written = [name for name, entry in document.values["stages"].items() if entry is not None]
    if len({name.casefold() for name in whole.stages}) < len(written):
        raise InputError(document.describe(("stages",), "two names would be one folder. Rename one."))
    stages: dict[str, Stage] = {}
    for key, (name, keys) in zip(written, whole.stages.items(), strict=True):
        stages[name] = _read_stage(document, key, name, keys, stages)
        _check_overrides_reach(common, stages[name])
    return StageList(whole.name, whole.output, common, stages)


def _read_stage(document: Document, key: str, name: str, keys: StageKeys, stages: dict[str, Stage]) -> Stage:
    def refuse(message: str, *inner: str) -> InputError:
        return InputError(document.describe(("stages", key, *inner), message))

    values, earlier = dict(keys.model_extra or {}), list(stages)
    if name.casefold() in (STAGE_LIST_FILE, REPORT_FILE):
        raise refuse("this is the name of a file in the run folder. Choose another.")
    if fixed := [each for each in OF_THE_WHOLE_RUN if each in values]:
        raise refuse("is the same for all stages. Set it above `stages`.", fixed[0])
    for word, named in (("best_of", keys.best_of), ("start_from", keys.start_from)):
        if named and named not in earlier:
            advice = suggest(named, earlier) if earlier else "This is the first."
            raise refuse(f"'{named}' is no earlier stage. {advice}", word)
    if keys.start_from is not None:
        source = str(keys.start_from) if keys.start_from else None
    else:
        source = stages[keys.best_of].source if keys.best_of else next(reversed(earlier), None)
    origins = {p[2:]: o for p, o in document.origins.items() if p[:2] == ("stages", key)}
    repeats = keys.best_of is not None and keys.start_from is None
    if keys.from_winner and source is None:
        raise refuse("this stage starts from no other. Leave it out.", "from_winner")
    return Stage(name, Document(values, origins), source, keys.best_of, repeats, keys.from_winner)


def _check_overrides_reach(common: Document, stage: Stage) -> None:
    """An override changes the file above the stages, so a stage's own value would silently win."""
    for key, own in flatten(stage.own.values).items():
        path = split_key(stage.own.values, key)
        if own == {} or stage.own.locate(path).startswith("override"):
            continue
        if _is_replaced(common.values, path, own):
            origin = common.locate(path)
            if origin.startswith("override"):
                raise InputError(
                    f"the {origin} does not reach the stage '{stage.name}', which sets {key} itself at "
                    f"{stage.own.locate(path)}. Say what that stage gets too: add "
                    f"stages.{stage.name}.{key}=..."
                )


def _is_replaced(values: Any, path: KeyPath, new: Any) -> bool:
    """Whether merging in the new value at this path would undo something that the values say."""
    for name in path:
        if isinstance(values, str):  # short for a section's `type`
            values = {"type": values}
        if not isinstance(values, dict):  # such as `tracking: false` under a new `tracking.uri`
            return True
        if name not in values:
            return False
        values = values[name]
    return bool(values != new)


def _check_entries(document: Document) -> None:
    entries = document.values["stages"]
    expected = f"expected each stage under its name, in order, as in {_EXAMPLE}"
    if not isinstance(entries, dict):
        raise InputError(document.describe(("stages",), expected))
    if len(entries) > MAX_STAGES:
        message = (
            f"there are {len(entries):,}, and the limit is {MAX_STAGES}. To try many settings, use `tune`."
        )
        raise InputError(document.describe(("stages",), message))
    for name, entry in entries.items():
        # `psnr:` alone is null, which elsewhere removes an entry. Here that would skip days of training.
        if entry is None and not document.locate(("stages", name)).startswith("override"):
            raise InputError(document.describe(("stages", name), "is empty. For no changes, write `{}`."))
    if all(entry is None for entry in entries.values()):
        raise InputError(document.describe(("stages",), expected))
