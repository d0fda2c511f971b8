"""Saving and restoring a trial: checkpoints, weights and history, in an order that survives a crash."""

import copy
import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from torch import Tensor

from raysr.config.user_code import is_reference
from raysr.data.images.codec import encode_png
from raysr.errors import InputError, RunError
from raysr.records.facts import metric_facts, scored_alike
from raysr.records.formats import BEST_WEIGHTS, LAST_WEIGHTS, discriminators_name
from raysr.records.reports import Measured, Pictured, Saved, Validated
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath
from raysr.training.checkpoint import files as checkpoints
from raysr.training.checkpoint.history import write_history
from raysr.training.checkpoint.writer import BackgroundWriter, snapshot
from raysr.training.interface.callbacks import Callbacks
from raysr.training.interface.style import Style, may_continue
from raysr.training.probing import Prober
from raysr.training.progress import Progress
from raysr.weights.files import encode_weights, read_description
from raysr.weights.layouts import with_prefixes
from raysr.weights.probe import PROBES_KEY, Call, probe_failure

log = logging.getLogger(__name__)

Model = tuple[dict[str, Any], dict[str, Any]]  # the saved network's state dict and description


def _kept_name(step: int) -> str:
    return f"weights/step-{step:09d}.safetensors"


class Checkpointer:
    """Saves a trial's checkpoints, weights, pictures and history in its folder, and restores the trial."""

    clock = staticmethod(time.monotonic)

    def __init__(
        self,
        style: Style[Any],
        callbacks: Callbacks | None = None,
        first_calls: dict[str, Call] | None = None,
    ) -> None:
        self._style = style
        self.callbacks = callbacks
        self._prober = Prober(style, first_calls)
        self._components = style.components
        self._folder = style.components.folder
        self._patience = style.components.patience
        self._unsaved: list[Measured] = []
        self._saved_step: int | None = None
        self._saved_unannounced = False
        self._saved_at = self.clock()
        # The last two checkpoints that reached the storage. Only the writer's thread changes them.
        self._latest: int | None = None
        self._previous: int | None = None
        self.writer = BackgroundWriter(self._patience)

    @property
    def overdue(self) -> bool:
        """Whether `train.checkpoint_after` has passed since the last save, by this rank's clock."""
        return self.clock() - self._saved_at >= self._style.config.train.checkpoint_after

    @property
    def has_unsaved_history(self) -> bool:
        return bool(self._unsaved)

    def add_to_history(self, report: Measured) -> None:
        self._unsaved.append(report)

    def restore(self, resume_from: StoredPath | None, *, code_edited: bool = False) -> Progress:
        """Load the trial's newest undamaged checkpoint, or else `resume_from` if there is one.

        With `code_edited`, its scores are dropped if its weights no longer give their stored probe's output.
        """
        world = self._components.world
        state = world.from_chief(checkpoints.read_newest_checkpoint(self._folder) if world.is_chief else None)
        if state is None:
            return self.start_from(resume_from) if resume_from else Progress()
        if world.is_chief:
            self._repair_weights(state)
        progress = self._load(state)
        if self.callbacks is not None:
            self.callbacks.load_state_dict(state.get("callbacks", {}))
        self._saved_step, self._latest, self._previous = progress.step, progress.step, state["previous_step"]
        stale = world.from_chief(world.is_chief and code_edited and self._computes_otherwise(state))
        if stale:
            self._saved_step = None  # so that the weights are written again, with a new probe
        best = world.from_chief(self._stored_best(stale=stale) if world.is_chief else None)
        self._saved_unannounced = progress.unannounced
        if stale or best or progress.best or not self._decides_alike(state["yardstick"]):
            progress.adopt_best(best, self._style.config.deciding_score())
        progress.forget(self._redefined(state["yardstick"]))
        return progress

    def try_to_restore(self) -> None:
        """Raise what `restore` would, without changing a file."""
        if (state := checkpoints.read_newest_checkpoint(self._folder)) is not None:
            self._load(state)

    def _repair_weights(self, newest: dict[str, Any]) -> None:
        steps = {LAST_WEIGHTS: newest["progress"]["step"]}
        best = newest["progress"]["best"]
        if best and self._still_counts(best["step"], newest["yardstick"]):
            steps[BEST_WEIGHTS] = best["step"]
        for name, step in steps.items():
            file = self._folder / name
            try:
                if not checkpoints.weights_are_whole(file):
                    self.rewrite_weights(file, self._folder / checkpoints.checkpoint_name(step))
            except InputError as error:
                log.warning("%s is missing or damaged, so later weights will replace it: %s", file, error)

    def rewrite_weights(self, file: StoredPath, checkpoint: StoredPath) -> None:
        """Write the weights that were saved with a checkpoint again. It is loaded into the networks."""
        state, problem = checkpoints.read_checkpoint(checkpoint), "damaged" if file.is_file() else "missing"
        weights, description = self._model(self._load(state))
        if "description" in state:
            description = json.loads(state["description"])
        else:  # the first release stored none, and its weights lacked these keys
            later = ("data", "scoring", PROBES_KEY)
            description = {key: value for key, value in description.items() if key not in later}
        file.write(encode_weights(weights, description | state["yardstick"]))
        log.warning("%s was %s, and has been written again from its checkpoint", file, problem)

    def start_from(self, file: StoredPath) -> Progress:
        """Load another run's checkpoint, without its scores, whose weights are not in this folder."""
        world = self._components.world
        progress = self._load(world.from_chief(checkpoints.read_checkpoint(file) if world.is_chief else {}))
        return Progress(step=progress.step, samples=progress.samples)

    def _load(self, state: dict[str, Any]) -> Progress:
        config = self._style.config
        if not may_continue(state["style"], config.style):
            raise InputError(f"the checkpoint is of the style {state['style']}, not {config.style}")
        progress = Progress.from_state_dict(state["progress"])
        if progress.step > config.train.total_steps:
            raise InputError(f"the checkpoint is at step {progress.step}, past the run's end", "train.steps")
        self._components.load_state_dict(state["workbench"])
        self._style.load_state_dict(state["style_state"])
        return progress

    def _computes_otherwise(self, state: dict[str, Any]) -> bool:
        description = json.loads(state.get("description", "{}"))
        with self._components.evaluating():
            return bool(probe_failure(self._style.saved_model()[0], description, self._components.device))

    def _stored_best(self, *, stale: bool) -> Validated | None:
        """The best weights are written before their checkpoint, so after a crash they can be ahead of it."""
        file = self._folder / BEST_WEIGHTS
        description = (
            read_description(file.local or file.read()) if checkpoints.weights_are_whole(file) else None
        )
        if description is None:
            return None
        if not stale and self._still_counts(description["step"], description):
            return Validated(description["step"], description["scores"]).without(self._redefined(description))
        kept = self._folder / _kept_name(description["step"])
        reason = "a loss begins later" if self._decides_alike(description) else "the scoring has changed"
        reason = "the network computes otherwise" if stale else reason
        log.warning("%s, so the best is sought anew; the earlier best is now %s", reason, kept)
        kept.write(file.read())
        file.delete()
        return None

    def _scoring_rules(self) -> dict[str, Any]:
        return {"metric": self._style.config.deciding_score(), "facts": self._style.all_facts}

    def _decides_alike(self, rules: dict[str, Any]) -> bool:
        """Whether the deciding score under these stored rules can be compared with today's."""
        deciding = self._style.config.deciding_score()
        return rules["metric"] == deciding and scored_alike(rules["facts"], self._style.all_facts, [deciding])

    def _still_counts(self, step: int, rules: dict[str, Any]) -> bool:
        """Whether a validation at this step, under these stored rules, can be the best today."""
        return step >= self._style.config.judged_from() and self._decides_alike(rules)

    def _redefined(self, rules: dict[str, Any]) -> set[str]:
        """The added metrics of these stored rules that are gone, or have other settings now."""
        now = metric_facts(self._style.all_facts)
        return {name for name, then in metric_facts(rules["facts"]).items() if now.get(name) != then}

    def save(self, progress: Progress, send: Callable[[Saved], None]) -> None:
        """Every rank must call this together. The chief writes, and calls `send` when it has."""
        is_new = (progress.step, progress.unannounced) != (self._saved_step, self._saved_unannounced)
        state = self._state(progress) if is_new or self._unsaved else None
        self._saved_unannounced = progress.unannounced
        history, self._unsaved = self._unsaved, []
        self._saved_step, self._saved_at = progress.step, self.clock()
        if not self._components.world.is_chief:
            return
        progress, skipped = copy.deepcopy(progress), self._components.skipped_updates()
        if history:
            self.writer.submit(partial(write_history, self._folder, progress.step, history, self._patience))
        if state and self._patience.failing:  # or an outage would fill the memory with copies of the state
            self.writer.drop_waiting_checkpoints(keep=progress.best.step if progress.best else None)
        copies = state and snapshot((state, self._model(progress)))

        def write() -> None:
            if copies:
                self._write(progress, *copies)
            send(self._describe(progress, skipped))

        self.writer.submit(write, checkpoint=progress.step)

    def _write(self, progress: Progress, state: dict[str, Any], model: Model) -> None:
        step, best = progress.step, progress.best.step if progress.best else None
        if step != self._latest:
            self._latest, self._previous = step, self._latest
        # From the checkpoint's copy, so that training waits for no second one.
        networks = state["workbench"]["networks"] | state["workbench"]["averages"]
        self._write_weights(
            (BEST_WEIGHTS, LAST_WEIGHTS) if best == step else (LAST_WEIGHTS,), model, networks
        )
        self._check_own_state(state)
        added = {"previous_step": self._previous, "description": json.dumps(model[1])}
        content = checkpoints.encode_checkpoint(state | added)
        (self._folder / checkpoints.checkpoint_name(step)).write(content, self._patience)
        checkpoints.delete_checkpoints(self._folder, below=step, keep=(self._previous, best))

    def _check_own_state(self, state: dict[str, Any]) -> None:
        """It can change after the rehearsal. Checkpoints that cannot be read must not replace sound ones."""
        if is_reference(state["style"]) and state["style_state"]:
            holder = f"{type(self._style).__name__}.state_dict"
            try:
                checkpoints.check_readable({"state": state["style_state"]}, holder)
            except InputError as error:  # as such, it would end the whole sweep
                raise RunError(str(error)) from None

    def _write_weights(self, names: Sequence[str], model: Model, networks: dict[str, Any]) -> None:
        """The model under each name, and beside it the discriminators among `networks`."""
        files = dict.fromkeys(names, encode_weights(*model))
        if held := self._components.discriminators:
            description = {"discriminators": held, "step": model[1]["step"]}
            state = with_prefixes({name: networks[name] for name in held})
            # A user's own can hold other values too, which only a checkpoint can store.
            tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
            content = encode_weights(tensors, description)
            files |= dict.fromkeys(map(discriminators_name, names), content)
        for name, content in files.items():
            (self._folder / name).write(content, self._patience)

    def _discriminators(self) -> dict[str, Any]:
        components = self._components
        return {name: components.scored_state(components.scored(name)) for name in components.discriminators}

    def rehearse(self) -> None:
        """Encode a checkpoint and the weights, without writing them, to find what cannot be saved."""
        state, model = snapshot((self._state(Progress()), self._model(Progress())))
        checkpoints.check_readable(state, "a network's, optimizer's or style's state")
        encode_weights(*model)

    def _state(self, progress: Progress) -> dict[str, Any]:
        return {
            "style": self._style.config.style,
            "seed": self._style.config.seed,
            # These two keys are the first format's names for the scoring rules and the components.
            "yardstick": self._scoring_rules(),
            "progress": asdict(progress),
            "workbench": self._components.state_dict(),
            "style_state": self._style.state_dict(),
            "callbacks": self.callbacks.state_dict() if self.callbacks else {},
        }

    def _describe(self, progress: Progress, skipped: int) -> Saved:
        files = {"latest": checkpoints.checkpoint_name(progress.step)}
        weights = {"last": LAST_WEIGHTS}
        if progress.best is not None:
            weights["best"] = BEST_WEIGHTS
            best = checkpoints.checkpoint_name(progress.best.step)
            if self._patience.retry(f"find {self._folder / best}", (self._folder / best).is_file):
                files["best"] = best
        scores = (progress.best, progress.last, progress.best_by_score)
        return Saved(progress.step, files, weights, *scores, skipped, initial=progress.initial)

    def keep_weights(self, progress: Progress) -> None:
        if self._components.world.is_chief:
            copies = snapshot((self._model(progress), self._discriminators()))
            self.writer.submit(partial(self._write_weights, [_kept_name(progress.step)], *copies))

    def write_pictures(
        self, step: int, pictures: dict[str, Tensor], send: Callable[[Pictured], None]
    ) -> Pictured:
        """`send` is called once they are on storage."""
        pictures = snapshot(pictures)
        pictured = Pictured(step, {key: f"pictures/{key}/step-{step:09d}.png" for key in pictures})

        def write() -> None:
            for key, picture in pictures.items():
                (self._folder / pictured.files[key]).write(encode_png(picture), self._patience)
            send(pictured)

        if pictures:
            self.writer.submit(write)
        return pictured

    def _model(self, progress: Progress) -> Model:
        module, description = self._style.saved_model()
        scores = progress.last.scores if progress.last and progress.last.step == progress.step else {}
        common = {"style": self._style.config.style, "step": progress.step, "scores": scores}
        description = description | self._style.Model.record(self._style, module)
        description = self._prober.add_probes(
            module, redact_values(description | common | self._scoring_rules())
        )
        return self._components.scored_state(module), description
