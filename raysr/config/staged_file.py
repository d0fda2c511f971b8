"""The ordinary experiment file that each stage amounts to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from raysr.config.composition import flatten, merge, override, split_key, under_any
from raysr.config.domains import Domain, signature
from raysr.config.marks import Mark, marked
from raysr.config.paired_sweeps import SweptPoints, point_of
from raysr.config.reader import Document, GivenTrials, value_at
from raysr.config.sections import TrainConfig
from raysr.config.stages import Stage, read_stages
from raysr.errors import InputError, some_of
from raysr.redaction import MASK
from raysr.storage.paths import StoredPath

Change = tuple[str, Any, str]
"""A dotted key, its value and its origin."""


class Outline(NamedTuple):
    """What only validation tells of a file."""

    networks: dict[str, str]
    """Each network's dotted key, by its name: the key's last part, or all of it where two end alike."""
    scale: int | None
    sections: dict[str, dict[str, Any]]
    """Each network's section by that key, also where it is the style's default."""
    builds_networks: bool
    """Whether its style is the user's own, and so may have networks without a section."""
    points: SweptPoints


class EndedTrial(NamedTuple):
    """A trial of a sweep that has ended, as the next stage sees it."""

    params: dict[str, Any]
    folder: StoredPath
    goes_on: bool = True
    """False if it failed or was cut short, and so would be no fair start."""


@dataclass(frozen=True)
class StageFile:
    """A stage as an ordinary experiment file."""

    settings: Document
    """The file, but for `inherited`."""
    inherited: list[Change]
    """The keys that make its networks start from an earlier stage's."""
    swept: list[str]
    """The keys that its own sweep or an earlier one has decided."""
    folder: StoredPath
    """Where later stages find its weights."""
    notes: list[str]
    """Sentences on what it starts from."""
    unsaved: tuple[str, ...] = ()
    """The keys of the networks that it has built but not saved. Only its weights files tell."""
    given_trials: GivenTrials | None = None
    """Set where each of its trials goes on from its own earlier self."""
    trials: Mapping[str, EndedTrial] = field(default_factory=dict)
    """By id, once it has ended as a sweep."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The values that `won_by` has set."""
    before_winning: Document | None = None
    """`settings` without those."""

    @property
    def document(self) -> Document:
        return replace(override(self.settings, self.inherited), given_trials=self.given_trials)

    @property
    def sweep_settings(self) -> Document:
        return self.before_winning or self.settings

    def of_trial(self, trial: EndedTrial) -> "StageFile":
        """Its file, had that trial won."""
        return replace(self, settings=self.sweep_settings).won_by(trial.params, trial.folder)

    def won_by(self, params: Mapping[str, Any], folder: StoredPath | None = None) -> "StageFile":
        """The file of the trial with these values."""
        changes = [
            (key, self._unmasked(key, value), self.settings.locate(("tune", "space", key)))
            for key, value in params.items()
        ]
        settings, swept = override(self.settings, changes), [*self.swept, *params]
        return replace(
            self,
            settings=settings,
            swept=swept,
            folder=folder or self.folder,
            params=params,
            before_winning=self.sweep_settings,
        )

    def _unmasked(self, key: str, value: Any) -> Any:
        """A record has a trial's values without their secrets, which the file still has."""
        written = value_at(self.settings.values, ("tune", "space", key))
        if written is None or MASK not in str(value):
            return value
        domain = Domain.model_validate(written)
        for position in domain.branches_with(value):
            branch = domain.branches[position]
            return branch.filled(branch.inner_values(value))
        own = _section(self.settings, key)  # the first trial has the file's own value
        return own if signature(own) == signature(value) else value


class StagedFile:
    """A file with `stages`. The part above them need not be a whole experiment by itself."""

    def __init__(self, document: Document, outline: Callable[[Document], Outline], **context: Any) -> None:
        self.name, self.output, self._common, self.stages = read_stages(document, **context)
        self.folder = StoredPath(self.output) / self.name
        self._outline = outline

    def compose(self, stage: Stage, earlier: Mapping[str, StageFile]) -> StageFile:
        """`earlier` has the stages that it needs, each as its winner's file."""
        base, swept, notes = self._common, [], []
        if stage.best_of:
            base, swept = self._at_full_length(stage, earlier[stage.best_of]), earlier[stage.best_of].swept
            notes.append(self._repeats(stage))
        base = self._placed(base, stage)
        settings, folder = merge(base, stage.own), self.folder / stage.name
        if stage.source is None:
            return StageFile(settings, [], swept, folder, notes)
        source = earlier[stage.source]
        if stage.repeats_start and (search := earlier[str(stage.best_of)]).given_trials:
            selves = (
                each for each in source.trials.values() if point_of(each.params) == point_of(search.params)
            )
            source = source.of_trial(own) if (own := next(selves, None)) else source
        start = StageFile(base, [], swept, folder, notes)
        points = self._outline(settings).points
        if points.tune is None:
            return self._starting_from(stage, start, source)
        theirs = self._outline(source.sweep_settings).points
        if stage.from_winner or stage.repeats_start or not points.lie_within(theirs):
            file = self._starting_from(stage, start, source)
            note = f"All its trials start from the winner of '{stage.source}'."
            return replace(file, notes=[*file.notes, note]) if source.trials and file.inherited else file
        file = self._starting_from(stage, start, source, paired=True)
        return self._each_from_itself(stage, start, source, file, points) if source.trials else file

    def _each_from_itself(
        self, stage: Stage, start: StageFile, source: StageFile, file: StageFile, points: SweptPoints
    ) -> StageFile:
        """`file` starts from the winner, as a single run of this stage does."""
        selves = {name: each for name, each in source.trials.items() if points.holds(each.params)}
        plan = {name: each.params for name, each in selves.items() if each.goes_on}
        if not plan:
            raise InputError(
                f"none of its trials has run in full in '{stage.source}'. Sweep other points, or give this "
                "stage `from_winner: true`."
            )
        by_kind: dict[str, list[Change]] = {}
        starts = {}
        for name, params in plan.items():
            # Neither a seed nor a fraction decides which networks a trial has, and validating takes time.
            kind = point_of({k: v for k, v in params.items() if k != "seed" and not isinstance(v, float)})
            if kind not in by_kind:
                own = source.of_trial(selves[name])
                by_kind[kind] = self._starting_from(stage, start, own, params, paired=True).inherited
            uri = selves[name].folder.uri
            starts[point_of(params)] = [
                (key, uri if key.endswith(".weights") else value, origin)
                for key, value, origin in by_kind[kind]
            ]
        if not any(starts.values()):
            return file
        notes = [*file.notes, f"Each trial goes on from its own earlier self in '{stage.source}'."]
        if left_out := [name for name in selves if name not in plan]:
            notes.append(f"Those that failed or were stopped early there are left out: {some_of(left_out)}.")
        settings = file.settings
        if points.tune and points.tune.search != "random":  # the earlier search has chosen the points
            settings = override(settings, [("tune.search", "random", stage.own.locate(()))])
        return replace(file, settings=settings, notes=notes, given_trials=GivenTrials(plan, starts))

    def _starting_from(
        self,
        stage: Stage,
        start: StageFile,
        source: StageFile,
        params: Mapping[str, Any] | None = None,
        *,
        paired: bool = False,
    ) -> StageFile:
        """`start` is the file that the stage's own keys are merged over. `params` make it one trial's.

        A `paired` stage may sweep a whole network, since each trial gets the weights of its own.
        """
        base, swept, notes = start.settings, start.swept, list(start.notes)

        def with_own_keys(document: Document) -> Document:
            return replace(start, settings=merge(document, stage.own)).won_by(params or {}).settings

        theirs, ours = self._outline(source.settings), self._outline(with_own_keys(base))
        saved = [name for name, key in theirs.networks.items() if key not in source.unsaved]
        alike = {name: key for name, key in ours.networks.items() if name in saved}
        shared = {name: key for name, key in alike.items() if "weights" not in self._own_section(stage, key)}
        # The winner's weights fit only the winner's network.
        carried: list[Change] = []
        of_winner = [] if stage.repeats_start else source.swept
        for name, key in shared.items():
            for decided in (each for each in of_winner if under_any(each, [theirs.networks[name]])):
                path = split_key(source.settings.values, decided)
                value, origin = value_at(source.settings.values, path), source.settings.locate(path)
                carried.append((key + decided.removeprefix(theirs.networks[name]), value, origin))
        settings = with_own_keys(override(base, carried))
        # A section with nothing but `weights` would lose its style's default.
        origin = stage.own.locate(())
        unwritten = (key for key in shared.values() if _section(settings, key) is None)
        inherited: list[Change] = [(key, ours.sections[key], origin) for key in unwritten]
        rescaled = None not in (ours.scale, theirs.scale) and ours.scale != theirs.scale
        for key in shared.values():
            if not paired:
                self._refuse_replacing(stage, settings, key)
            inherited += self._inherit(stage, settings, key, source.folder, rescaled)
        if ours.builds_networks and "weights" not in self._own_section(stage, "train"):
            inherited.append(("train.weights", source.folder.uri, origin))
        if stage.repeats_start:  # in the winning trial too, the swept values came before these
            inherited = [change for change in inherited if change[0] not in swept]
        keys = [key for key, _, _ in inherited]
        taken = " and ".join(name for name, key in shared.items() if f"{key}.weights" in keys)
        if "train.weights" in keys:
            taken = "networks"
        if taken:
            notes.append(f"It takes its {taken} from '{stage.source}'.")
        elif not alike and not ours.builds_networks:
            notes.append(f"It has no network of the same name as one of '{stage.source}', so it takes none.")
        if shared and rescaled:
            notes.append(
                f"The scale changes from {theirs.scale} to {ours.scale}, so only layers that fit are kept."
            )
        swept = [key for key in (*swept, *(key for key, _, _ in carried)) if key not in keys]
        return StageFile(settings, inherited, swept, start.folder, notes)

    def _repeats(self, stage: Stage) -> str:
        """What a brief search changed to save time is easily forgotten, so it is listed."""
        search, own = self.stages[str(stage.best_of)], flatten(stage.own.values)
        kept = {
            ".".join(key.split(".")[: 3 if key.startswith(("optimizers.", "data.")) else 2]): None
            for key in flatten(search.own.values)
            if not under_any(key, ["tune", "resources", *own])
            if not (key.startswith("train.") and _is_duration(key.removeprefix("train.")))
        }
        listed = f", and keeps that stage's {', '.join(kept)}" if kept else ""
        return f"It trains the winner of '{search.name}' at full length{listed}."

    def _placed(self, base: Document, stage: Stage) -> Document:
        changes: dict[str, Any] = {"name": stage.name, "output": self.folder.uri}
        # The registry gets the model of the last stage.
        model = value_at(self._common.values, ("tracking", "register_as"))
        if model and isinstance(base.values.get("tracking"), dict):
            changes["tracking.register_as"] = model if stage.name == next(reversed(self.stages)) else None
        return override(base, [(k, v, self._common.locate(tuple(k.split(".")))) for k, v in changes.items()])

    def _at_full_length(self, stage: Stage, winner: StageFile) -> Document:
        values, origins = dict(winner.settings.values), winner.settings.origins
        if not (tune := values.pop("tune", None)):
            raise InputError(f"{stage.own.locate(('best_of',))}: best_of: '{stage.best_of}' has no `tune`")
        common = self._common.values.get("train")
        values["train"] = {key: value for key, value in values["train"].items() if not _is_duration(key)}
        values["train"] |= {key: value for key, value in dict(common or {}).items() if _is_duration(key)}
        if (metric := tune.get("metric")) and not stage.own.values.get("tune"):
            values["train"]["metric"] = metric[0] if isinstance(metric, list) else metric
        # A search packs many trials onto what one long run can have to itself.
        if not any(under_any(key, ["resources"]) for key in winner.swept):
            values["resources"] = self._common.values.get("resources")
            origins = origins | {p: o for p, o in self._common.origins.items() if p[:1] == ("resources",)}
        return Document(values, origins)

    def _own_section(self, stage: Stage, key: str) -> dict[str, Any]:
        """What the stage itself, or the sweep that it repeats, says of a network."""
        section = _section(stage.own, key)
        repeated = self._own_section(self.stages[str(stage.best_of)], key) if stage.repeats_start else {}
        return repeated | (section if isinstance(section, dict) else {})

    def _refuse_replacing(self, stage: Stage, settings: Document, key: str) -> None:
        for swept, domain in dict(value_at(settings.values, ("tune", "space")) or {}).items():
            if domain is not None and under_any(key, [swept]):
                message = (
                    f"this would replace `{key}`, which starts from the weights of '{stage.source}'. "
                    f"Leave it out of this stage's sweep, or give the stage `{key}.weights: null`."
                )
                raise InputError(settings.describe(("tune", "space", swept), message))

    def _inherit(
        self, stage: Stage, settings: Document, key: str, source: StoredPath, rescaled: bool
    ) -> list[Change]:
        section = _section(settings, key)
        changes: dict[str, Any] = {}
        if isinstance(section, dict) and section.get("weights"):  # these two speak of the file's weights
            changes = {
                word: value for word, value in (("weights_key", None), ("strict", True)) if word in section
            }
        changes |= {"strict": False} if rescaled else {}
        own = self._own_section(stage, key)
        changes = {word: value for word, value in changes.items() if word not in own} | {
            "weights": source.uri
        }
        return [(f"{key}.{word}", value, stage.own.locate(())) for word, value in changes.items()]


def _section(document: Document, key: str) -> Any:
    return value_at(document.values, split_key(document.values, key))


def _is_duration(key: str) -> bool:
    return key in marked(TrainConfig, Mark.LENGTH)
