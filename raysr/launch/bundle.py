"""`raysr export RUN OUT.zip`: a run's weights with all that it takes to judge and to repeat them."""

import hashlib
import io
import logging
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import torch
import yaml

from raysr.config.code_copy import CODE_KEY, SAVED, CodeCopy, is_importable
from raysr.config.composition import under_any
from raysr.config.fields import resolve_location
from raysr.config.staged_file import Change
from raysr.config.user_code import references_in
from raysr.data.seeding import CPU
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.experiment.paths import map_paths
from raysr.experiment.trial_file import with_trial, without_sweep
from raysr.launch.provenance import Snapshot
from raysr.launch.reopening import StoredFile, open_stored
from raysr.models.export.local_paths import without_local_paths
from raysr.models.load import load_model
from raysr.models.trust import check_copy
from raysr.records import folder as names
from raysr.records.card import ModelCard
from raysr.records.folder import RunFolder, TrialFolder
from raysr.records.history import read_history
from raysr.records.kept_starts import kept_checkpoint
from raysr.records.outputs import check_outputs
from raysr.records.provenance import Files, Provenance, Start, read_copies
from raysr.records.reports import Validated
from raysr.records.settings import Settings, as_recorded
from raysr.records.stages import Run, read_trial, whole_run
from raysr.records.strict_json import stored_json
from raysr.records.trial import TrialRecord
from raysr.redaction import MASK
from raysr.storage.destinations import writing
from raysr.storage.paths import StoredPath, near
from raysr.storage.zips import write_zip
from raysr.training.checkpoint.files import read_checkpoint
from raysr.training.optim.continuing import has_cooled
from raysr.training.origins import RESUME_KEY, StartingWeights, file_digest, starting_weights
from raysr.views.model_card import Repeating, model_card, task_of
from raysr.weights.files import Weights, encode_weights
from raysr.weights.reference import WeightsRef, with_starts_of

log = logging.getLogger(__name__)

WEIGHTS_FILE, CARD_FILE = "model.safetensors", "README.md"
_DATA_FOLDER, _START_FOLDER, _STAGES_FOLDER = "data", "start", "stages"


def export_bundle(
    place: StoredPath, target: StoredPath, trust: Collection[str], weights: str | None, *, overwrite: bool
) -> list[str]:
    """Writes the archive, and says what it holds."""
    found = WeightsRef.find(place)
    if found.trial is None or not found.trial.run.has_record:
        raise InputError(f"a bundle is made from a run's or a trial's folder, and {near(place)} is neither")
    check_outputs([target], [], overwrite=overwrite)
    stage = found.trial.run.path
    stored, code = replace(StoredFile.of_run(whole_run(stage)), latest=stage), CodeCopy.read(stage)
    if held := [each for each in references_in(stored.values) if code.holds(each)]:
        check_copy(code, held, trust, RunFolder(stage).code)
    with (code if held else CodeCopy()).importing(
        lambda reference: True, place
    ):  # `open_stored` judges those
        recipe = _Recipe.of(stored, found.trial, [*trust], saved=bool(held))
        files = _files(recipe, found.choose(weights), code, trust)
    with writing(target) as stream:
        write_zip(stream, files)
    for caveat in recipe.caveats:
        log.warning("%s", caveat)
    listed = dict.fromkeys("".join(name.partition("/")[:2]) for name in sorted(files))
    return [f"it holds {', '.join(listed)}", f"to repeat the run, unpack it and follow {CARD_FILE}"]


def _files(recipe: "_Recipe", weights: WeightsRef, code: CodeCopy, trust: Collection[str]) -> Files:
    assert weights.trial is not None
    stage, (record, entry) = weights.trial.run.path, read_trial(weights.trial)
    provenance, experiment = Provenance.read(stage), recipe.experiment
    named = references_in((Weights.read(weights.file).card or ModelCard()).model_dump())
    # The experiment's code has been vouched for. Loading checks that it gives the output that was saved.
    vouched = [*trust, *references_in([experiment.document.values, experiment.values])]
    changes = {CODE_KEY: SAVED} if any(map(code.holds, named)) else {}
    model = load_model(weights.file.uri, vouched, changes, detect=False, device=CPU)
    if provenance.latest is None and (code := Snapshot.of(experiment).code).files:
        recipe.caveats.append("The run kept no copy of its code, so `code/` is as it was at the export.")
    card = _portable(model.portable_card())
    if not card.scores:  # `train.keep_every` saves weights ahead of their step's validation
        history = (each for each in read_history(weights.trial.path) if isinstance(each, Validated))
        card = card.changed(scores=next((each.scores for each in history if each.step == card.step), {}))
    files: Files = {
        WEIGHTS_FILE: encode_weights(model.state(), card),
        names.EXPERIMENT_FILE: recipe.portable_file(),
        **{f"{names.CODE_FOLDER}/{name}": content for name, content in code.files.items()},
        **_scripts(stage, provenance),
        **_provenance_files(stage, code),
    }
    how = Repeating(
        command=recipe.command(),
        trial=recipe.trial,
        data=recipe.data,
        code=[each for each in references_in(card.model_dump()) if is_importable(each)],
        saved_code=any(map(code.holds, named)),
        caveats=recipe.caveats,
        weights=hashlib.sha256(files[WEIGHTS_FILE]).hexdigest(),
    )
    entry = entry.model_copy(update={"params": without_local_paths(entry.params)})
    text = model_card(experiment.name, task_of(model), record, entry, card, provenance, how)
    files[CARD_FILE] = text.encode()
    return files | {name: _portable_start(file) for name, file in recipe.starts.items()}


def _portable(card: ModelCard) -> ModelCard:
    return ModelCard(**without_local_paths(card.model_dump()))


def _portable_start(file: StoredPath) -> bytes:
    """The same tensors. The card that a run gives its weights and checkpoints names the data's folders."""
    held = Weights.read(file)
    if held.card is None or (card := _portable(held.card)) == held.card:
        return file.read()
    if not held.is_checkpoint:
        return encode_weights(held.content, card) if file.suffix == ".safetensors" else file.read()
    torch.save(held.content | {"card": card.as_text()}, content := io.BytesIO())
    return content.getvalue()


@dataclass
class _Recipe:
    """The experiment that gives a trial's weights again, and the files that it needs beside it."""

    experiment: Experiment
    run: Run
    trial: str
    """The folder in which it gives those weights, from the run's."""
    caveats: list[str]
    resumed_from: set[str]
    """The SHA-256 of the checkpoint that it began with, or of each where it repeats several trials."""
    data: dict[str, list[str]] = field(default_factory=dict)
    """Each path at which it expects data, with the keys that name it."""
    starts: dict[str, StoredPath] = field(default_factory=dict)
    """The files that it starts from, by their name in the archive."""

    @classmethod
    def of(cls, stored: StoredFile, trial: TrialFolder, trust: list[str], *, saved: bool) -> "_Recipe":
        """A sweep's trial becomes a single run, unless it came from earlier stages or from other trials."""
        run, (record, entry) = Run.read(stored.place), read_trial(trial)
        values = _without_tracking(stored.values)
        changes: list[Change] = [(CODE_KEY, SAVED, "")] if saved else []
        inside = f"{trial.run.path.name}/{entry.id}" if run.has_stages else entry.id
        groups = [group for start in _starts(run) for group in start.trials if RESUME_KEY in group.weights]
        if not run.has_stages and not entry.lineage:
            groups = [group for group in groups if entry.id in group.ids] or groups  # a kill can lose ids
            values, inside = without_sweep(with_trial(values, trial, entry.params), record), names.FIRST_TRIAL
            if entry.precision:  # `auto` could mean another on the next machine
                changes.append(("train.precision", entry.precision, "the precision that it was trained in"))
        experiment = open_stored(stored.with_values(values), changes, trust)
        return cls(
            experiment,
            run,
            inside,
            list(_caveats(run, entry)),
            {group.weights[RESUME_KEY] for group in groups},
        )

    def command(self) -> str:
        swept = self.experiment.has_sweep and any(each.kind == "sweep" for each in self.run.begun.values())
        command = f"raysr {'tune' if swept else 'train'} {names.EXPERIMENT_FILE}"
        first = self.run.folder_of(next(iter(self.run.begun)))
        if not (began := Settings.read(first).resume_from):
            return command
        file = kept_checkpoint(RunFolder(first), StoredPath(began))
        return f"{command} --resume-from {self._start(RESUME_KEY, self._loaded_for(file))}"

    def _loaded_for(self, named: StoredPath) -> StoredPath:
        """A longer `wsd` fork names a cooled checkpoint, and loads the one before that cool-down."""
        if not self.resumed_from or MASK in named.uri or (trial := TrialFolder.holding(named)) is None:
            return named
        beside = map(trial.checkpoint, reversed(trial.checkpoint_steps()))
        files = (file for file in (named, *beside) if file.is_file())
        loaded = next((file for file in files if file_digest(file) in self.resumed_from), named)
        if loaded is not named and has_cooled(read_checkpoint(loaded)):
            self.caveats.append(
                "Its checkpoint lies in a cool-down that was then begun anew. To go on from there, "
                "add train.restart_schedule=true."
            )
        return loaded

    def portable_file(self) -> bytes:
        """Starting weights go into the archive. All other paths lead into a folder that the reader fills."""
        experiment, values, paths = self.experiment, self.experiment.document.values, dict[str, str]()
        map_paths(experiment, values, lambda key, text: paths.setdefault(key, text))
        paths = {key: resolve_location(text, experiment.folder) for key, text in paths.items()}
        networks = {
            name: each.network
            for stage in experiment.each_stage
            for name, each in starting_weights(stage.config).items()
        }
        starting = {
            key: StartingWeights(StoredPath(path), network)
            for key, path in paths.items()
            for name, network in networks.items()
            if f".{name}." in f".{key}."
        }
        places = _short_names({path for key, path in paths.items() if key not in starting})

        def portable(key: str, _: str) -> str:
            if key in starting:
                try:
                    return self._start(key, starting[key].file())
                except InputError:  # it is gone, which `_start` says
                    return self._start(key, starting[key].place)
            name = f"{_DATA_FOLDER}/{places[paths[key]]}"
            self.data.setdefault(name, []).append(key)
            return name

        with with_starts_of(*map(self.run.folder_of, self.run.begun)):
            values = map_paths(experiment, values, portable) | {"output": "runs"}
        text = yaml.safe_dump(without_local_paths(as_recorded(values)), sort_keys=False, allow_unicode=True)
        return f"# {CARD_FILE} says where its data goes, and how to run it.\n{text}".encode()

    def _start(self, key: str, file: StoredPath) -> str:
        """The name in the archive. A file goes in only if it is still one that the run started from."""
        name = f"{_START_FOLDER}/{key.removesuffix('.weights')}{file.suffix}"
        groups = [group for start in _starts(self.run) for group in start.trials]
        recorded = {digest for group in groups for digest in group.weights.values()}
        if MASK in file.uri:
            self.caveats.append(f"The credentials for `{key}` were not stored, so `{name}` is missing.")
        elif not file.is_file():
            self.caveats.append(f"The file that `{key}` named is gone, so `{name}` is missing.")
        elif recorded and file_digest(file) not in recorded:
            self.caveats.append(f"The file that `{key}` names has changed since, so `{name}` is missing.")
        elif not (recorded or _holds_weights(file)):
            self.caveats.append(f"The file that `{key}` names holds no weights, so `{name}` is missing.")
        else:
            self.starts[name] = file
        return name


def _holds_weights(file: StoredPath) -> bool:
    """A stranger's run could name any file of the user's, to have it handed on."""
    try:
        Weights.read(file)
    except InputError:
        return False
    return True


def _starts(run: Run) -> list[Start]:
    return [start for name in run.begun for start in Provenance.read(run.folder_of(name)).starts]


def _caveats(run: Run, entry: TrialRecord) -> Iterator[str]:
    """Why its file may not lead to the same weights."""
    starts = _starts(run)
    if any(start.accepted_changes for start in starts):
        yield "Its settings, code or data were changed on the way. The file has only the last ones."
    if callbacks := sorted({name for start in starts for name in start.python_callbacks}):
        yield f"The file lacks the callbacks that Python gave: {', '.join(callbacks)}."
    if entry.resizes:
        yield "Its number of workers changed on the way, which a new run will not retrace."
    if not entry.ran_in_full:
        yield f"It had taken {entry.steps:,} steps, and a new run goes on to its end."


def _without_tracking(values: dict[str, Any]) -> dict[str, Any]:
    """Another's MLflow server and registry are of no use to the reader."""
    kept = {key: value for key, value in values.items() if key != "tracking" or value is False}
    if stages := kept.get("stages"):
        kept["stages"] = {name: stage and _without_tracking(stage) for name, stage in stages.items()}
    return kept


def _short_names(paths: Collection[str]) -> dict[str, str]:
    """The fewest last names that tell the paths apart. One that lies in another stays there."""
    tops = {
        path: next(top for top in sorted(paths, key=len) if Path(path).is_relative_to(top)) for path in paths
    }
    parts = {top: Path(top).parts[1:] for top in tops.values()}
    depths = dict.fromkeys(parts, 1)
    while True:
        short = {top: parts[top][-depth:] for top, depth in depths.items()}
        firsts = Counter(short.values())
        nested = {a for a in short for b in short if a != b and short[b][: len(short[a])] == short[a]}
        clashing = [top for top in short if firsts[short[top]] > 1 or top in nested]
        if not (growing := [top for top in clashing if depths[top] < len(parts[top])]):
            break
        depths |= {top: depths[top] + 1 for top in growing}
    return {
        path: PurePosixPath(*short[top], Path(path).relative_to(top)).as_posix() for path, top in tops.items()
    }


def _scripts(stage: StoredPath, provenance: Provenance) -> Files:
    """Those that defined classes of the run. Its YAML files are left out, since they name local paths."""
    run, listed = RunFolder(stage), provenance.latest.written if provenance.latest else {}
    scripts = read_copies(run, run.written, {name: listed[name] for name in listed if name.endswith(".py")})
    return {f"{names.WRITTEN_FOLDER}/{name}": content for name, content in scripts.items()}


def _says_where(key: str) -> bool:
    """Whether an override says where the run was stored or tracked, and so can name a server."""
    plain = key.split(".", 2)[-1] if key.startswith("stages.") else key
    return under_any(plain, ("output", "tracking"))


def _provenance_files(stage: StoredPath, code: CodeCopy) -> Files:
    """Without the names of hosts and of local folders. The archive's own lists its `code`."""
    run, files = Run.read(whole_run(stage)), {}
    for name in run.begun:
        content = without_local_paths(Provenance.read(run.folder_of(name)).model_dump())
        for start in content["starts"]:
            # The names of YAML files lead from the folder that they share, which can be the root.
            start["written"] = {key: each for key, each in start["written"].items() if key.endswith(".py")}
            start["overrides"] = [each for each in start["overrides"] if not _says_where(each[0])]
            for each in (start, *start["trials"]):
                each["hardware"].pop("host", None)
        is_own = run.folder_of(name).name == stage.name
        if is_own and not content["starts"]:
            content["starts"] = [Start(time="", code=code.digests).model_dump()]
        place = "" if is_own else f"{_STAGES_FOLDER}/{name}/"
        files[place + names.PROVENANCE_FILE] = stored_json(content).encode() + b"\n"
    return files
