"""Saving and restoring a trial: checkpoints, weights and history, in an order that survives a crash."""

import copy
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

from torch import Tensor

from raysr.data.images.codec import encode_png
from raysr.errors import InputError, RunError
from raysr.records.card import ModelCard
from raysr.records.folder import WEIGHTS_FILES, TrialFolder, checkpoint_name, picture_name
from raysr.records.history import last_rates, write_history
from raysr.records.reports import Measured, Pictured, Role, Saved, Validated
from raysr.records.rewind import Rewind
from raysr.records.scores import metric_fingerprints, scored_alike
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience
from raysr.training.checkpoint import files as checkpoints
from raysr.training.checkpoint.card import describe
from raysr.training.checkpoint.rewinding import begin_rewind, remove_later_steps
from raysr.training.checkpoint.writer import BackgroundWriter
from raysr.training.interface.callbacks import Callbacks
from raysr.training.interface.style import Style
from raysr.training.optim.continuing import RateRequest, continue_schedules, describe_rates, step_to_redo_from
from raysr.training.probing import Prober
from raysr.training.progress import Progress
from raysr.training.state import check_readable, encode_checkpoint, snapshot
from raysr.weights.files import encode_weights, read_card
from raysr.weights.layouts import with_prefixes
from raysr.weights.probe import Call, probe_failure

log = logging.getLogger(__name__)

Model = tuple[dict[str, Any], ModelCard]  # the saved module's state dict, and its card


def describe_save(folder: StoredPath, progress: Progress, skipped: int, patience: Patience) -> Saved:
    """The report on a checkpoint that is in the trial's folder."""
    files = {"latest": checkpoint_name(progress.step)}
    weights = {"last": WEIGHTS_FILES["last"]}
    if progress.best is not None:
        weights["best"] = WEIGHTS_FILES["best"]
        best = checkpoint_name(progress.best.step)
        if patience.retry(f"find {folder / best}", (folder / best).is_file):
            files["best"] = best
    scores = (progress.best, progress.last, progress.best_by_score)
    return Saved(progress.step, files, weights, *scores, skipped, initial=progress.initial)


class Checkpointer:
    """Saves a trial's checkpoints, weights, pictures and history in its folder, and restores the trial."""

    clock = staticmethod(time.monotonic)

    def __init__(
        self,
        style: Style[Any],
        callbacks: Callbacks | None = None,
        first_calls: dict[str, Call] | None = None,
        rates: RateRequest | None = None,
    ) -> None:
        self._rates = rates or RateRequest()
        self._rate_remarks: dict[str, str] = {}
        """After `restore`: for each optimizer whose rates were planned otherwise, what has come of that."""
        self.constant_start: StoredPath | None = None
        """After `restore`: the checkpoint that a longer fork took in place of the cooled one."""
        self.rewind: Rewind | None = None
        """After `restore`, on the chief: the last time that the trial went back."""
        self.constant_until: int | None = None
        """After `restore`: the last step before a cool-down, whose checkpoint is kept."""
        self._constant_steps: list[int] = []
        """That step once it is saved, and the best up to it."""
        self._style = style
        self.callbacks = callbacks
        self._prober = Prober(style, first_calls)
        self._components = style.components
        self._folder = style.components.folder
        self._trial = TrialFolder(self._folder)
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
        state = world.from_chief(self._state_to_go_on_from() if world.is_chief else None)
        if state is None:
            self._find_constant_end()
            return self.start_from(resume_from) if resume_from else Progress()
        if world.is_chief:
            self._repair_weights(state)
        progress = self._load(state)
        self._continue_schedules(state, self._trial, forked=False)
        self._constant_steps = state.get("constant_steps", [])
        self._note_constant_end(progress)
        if self.callbacks is not None:
            self.callbacks.load_state_dict(state["callbacks"])
        self._saved_step, self._latest, self._previous = progress.step, progress.step, state["previous_step"]
        stale = world.from_chief(world.is_chief and code_edited and self._computes_otherwise(state))
        if stale:
            self._saved_step = None  # so that the weights are written again, with a new probe
        best = world.from_chief(self._stored_best(stale=stale) if world.is_chief else None)
        self._saved_unannounced = progress.unannounced
        if stale or best or progress.best or not self._decides_alike(state["scoring"]):
            progress.adopt_best(best, self._style.config.deciding_score())
        progress.forget(self._redefined(state["scoring"]))
        return progress

    def try_to_restore(self) -> int:
        """Raise what `restore` would, without changing a file. Gives the step that it would go on from."""
        if (state := checkpoints.read_newest_checkpoint(self._folder)) is None:
            return 0
        if (step := self._step_to_rewind_to(state, Rewind.find(self._trial))) is not None:
            state = checkpoints.read_checkpoint(self._trial.checkpoint(step))
        progress = self._load(state)
        self._continue_schedules(state, self._trial, forked=False)
        return progress.step

    def describe_rates(self, step: int, *, only_changed: bool = False) -> list[str]:
        """For each optimizer, its rates after the step that was restored, and what a change did to them."""
        return [
            f"{describe_rates(each, step)} {self._rate_remarks.get(each.name, '')}".strip()
            for each in self._components.optimizers
            if step < each.steps and (each.name in self._rate_remarks or not only_changed)
        ]

    def _step_to_rewind_to(self, newest: dict[str, Any], last: Rewind | None) -> int | None:
        if last is not None and not last.done:
            return last.step
        # Where a cool-down began anew, the checkpoint that it goes back to holds the plan of the one before.
        if last is not None and last.step == newest["progress"]["step"]:
            return None
        return self._redo_from(newest, self._trial)

    def _state_to_go_on_from(self) -> dict[str, Any] | None:
        """The newest checkpoint's, once a cool-down that the run has outgrown is undone."""
        self.rewind = rewind = Rewind.find(self._trial)
        if rewind is None or rewind.done:
            state = checkpoints.read_newest_checkpoint(self._folder)
            if state is None or (step := self._step_to_rewind_to(state, rewind)) is None:
                return state
            checkpoints.read_checkpoint(self._trial.checkpoint(step))  # a damaged one must cost no other
            self.rewind = rewind = begin_rewind(self._trial, step, state["progress"]["step"])
        state = checkpoints.read_checkpoint(self._trial.checkpoint(rewind.step))
        remove_later_steps(self._trial, rewind)
        self._take_back_weights("last", state)
        best = state["progress"]["best"]
        file = self._trial.checkpoint(best["step"]) if best else None
        self._take_back_weights(
            "best", checkpoints.read_checkpoint(file) if file and file.is_file() else None
        )
        rewind.done = True
        rewind.write(self._trial)
        return state

    def _redo_from(self, state: dict[str, Any], trial: TrialFolder | None) -> int | None:
        """The step before the checkpoint's cool-down, if the run is to go on from there."""
        if self._style.config.train.restart_schedule != "auto" or self._rates.scales:
            return None
        step = step_to_redo_from(self._components.optimizers, state)
        if step is not None and not (trial and trial.checkpoint(step).is_file()):
            raise InputError(
                f"a longer run goes on from the checkpoint of step {step}, before the cool-down, but that is "
                "gone. Restore it, or add train.restart_schedule=true to go on from the cooled weights."
            )
        return step

    def _take_back_weights(self, role: Role, state: dict[str, Any] | None) -> None:
        file = self._trial.weights(role)
        if state is None:
            self._trial.partner(file).delete()
            return file.delete()
        networks = state["components"]["networks"] | state["components"]["averages"]
        self._write_weights([file], self._model_of(state, file), networks)

    def _model_of(self, state: dict[str, Any], source: StoredPath) -> Model:
        """A checkpoint's weights and card. It is loaded into the networks."""
        weights, now = self._model(self._load(state))
        # Today's keys and images need not be those that it was trained with.
        like = partial(now.changed, config={}, seen_images=None)
        return weights, ModelCard.of_checkpoint(state, source, like)

    def _continue_schedules(self, state: dict[str, Any], source: TrialFolder | None, *, forked: bool) -> None:
        step = state["progress"]["step"]
        self._rate_remarks = continue_schedules(
            self._components.optimizers,
            state,
            self._rates,
            cache(lambda: last_rates(source.path, step) if source else (0, {})),
            restart=self._style.config.train.restart_schedule,
            forked=forked,
        )
        self._find_constant_end()

    def _find_constant_end(self) -> None:
        ends = (optimizer.plan.constant_until for optimizer in self._components.optimizers)
        self.constant_until = min(filter(None, ends), default=None)

    def _note_constant_end(self, progress: Progress) -> None:
        if progress.step == self.constant_until:
            self._constant_steps = [progress.step, *([progress.best.step] if progress.best else [])]
        elif progress.step < (self.constant_until or 0):
            self._constant_steps = []

    def _repair_weights(self, newest: dict[str, Any]) -> None:
        steps: dict[Role, int] = {"last": newest["progress"]["step"]}
        best = newest["progress"]["best"]
        if best and self._still_counts(best["step"], newest["scoring"]):
            steps["best"] = best["step"]
        for role, step in steps.items():
            file = self._trial.weights(role)
            try:
                if not checkpoints.weights_are_whole(file):
                    self.rewrite_weights(file, self._trial.checkpoint(step))
            except InputError as error:
                log.warning("%s is missing or damaged, so later weights will replace it: %s", file, error)

    def rewrite_weights(self, file: StoredPath, checkpoint: StoredPath) -> None:
        """Write the weights that were saved with a checkpoint again. It is loaded into the networks."""
        state, problem = checkpoints.read_checkpoint(checkpoint), "damaged" if file.is_file() else "missing"
        file.write(encode_weights(*self._model_of(state, checkpoint)))
        log.warning("%s was %s, and has been written again from its checkpoint", file, problem)

    def start_from(self, file: StoredPath) -> Progress:
        """Load another run's checkpoint, without its scores, whose weights are not in this folder."""
        world = self._components.world
        source = TrialFolder.holding(file)
        state = world.from_chief(checkpoints.read_checkpoint(file) if world.is_chief else {})
        if (step := self._redo_from(state, source)) is not None and source is not None:
            constant = self.constant_start = source.checkpoint(step)
            state = world.from_chief(checkpoints.read_checkpoint(constant) if world.is_chief else {})
            log.warning("The run is longer, so it starts before the cool-down, from %s", constant)
        progress = self._load(state)
        self._continue_schedules(state, source, forked=True)
        return Progress(step=progress.step, samples=progress.samples)

    def _load(self, state: dict[str, Any]) -> Progress:
        config, components, saved = self._style.config, self._components, state["components"]
        # A style may have been renamed, moved or extended. It then still has all that the checkpoint trained.
        held = {"networks": components.networks.keys(), "updaters": components.updaters.keys()}
        if state["style"] != config.style and any(saved[part].keys() - held[part] for part in held):
            raise InputError(f"the checkpoint is of the style {state['style']}, not {config.style}")
        progress = Progress.from_state_dict(state["progress"])
        if progress.step > config.train.total_steps:
            raise InputError(f"the checkpoint is at step {progress.step}, past the run's end", "train.steps")
        components.load_state_dict(saved)
        self._style.load_state_dict(state["style_state"])
        return progress

    def _computes_otherwise(self, state: dict[str, Any]) -> bool:
        card = ModelCard.of_checkpoint(state, self._folder, like=ModelCard)
        with self._components.evaluating():
            return bool(probe_failure(self._style.saved_model()[0], card, self._components.device))

    def _stored_best(self, *, stale: bool) -> Validated | None:
        """The best weights are written before their checkpoint, so after a crash they can be ahead of it."""
        file = self._trial.weights("best")
        card = read_card(file) if checkpoints.weights_are_whole(file) else None
        if card is None or card.step is None:
            return None
        rules = {"metric": card.metric, "facts": card.facts}
        if not stale and self._still_counts(card.step, rules):
            return Validated(card.step, card.scores).without(self._redefined(rules))
        kept = self._trial.kept_weights(card.step)
        reason = "a loss begins later" if self._decides_alike(rules) else "the scoring has changed"
        reason = "the network computes otherwise" if stale else reason
        log.warning("%s, so the best score starts again; the earlier best is now %s", reason, kept)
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
        now = metric_fingerprints(self._style.all_facts)
        return {name for name, then in metric_fingerprints(rules["facts"]).items() if now.get(name) != then}

    def save(self, progress: Progress, send: Callable[[Saved], None]) -> None:
        """Every rank must call this together. The chief writes, and calls `send` when it has."""
        is_new = (progress.step, progress.unannounced) != (self._saved_step, self._saved_unannounced)
        self._note_constant_end(progress)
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
            send(describe_save(self._folder, progress, skipped, self._patience))

        # No outage may drop the checkpoint before a cool-down.
        self.writer.submit(write, checkpoint=None if progress.step == self.constant_until else progress.step)

    def _write(self, progress: Progress, state: dict[str, Any], model: Model) -> None:
        step, best = progress.step, progress.best.step if progress.best else None
        if step != self._latest:
            self._latest, self._previous = step, self._latest
        # From the checkpoint's copy, so that training waits for no second one.
        networks = state["components"]["networks"] | state["components"]["averages"]
        roles: tuple[Role, ...] = ("best", "last") if best == step else ("last",)
        self._write_weights([self._trial.weights(role) for role in roles], model, networks)
        self._check_own_state(state)
        added = {"previous_step": self._previous, "card": model[1].as_text()}
        content = encode_checkpoint(state | added)
        self._trial.checkpoint(step).write(content, self._patience)
        checkpoints.delete_checkpoints(
            self._folder, below=step, keep=(self._previous, best, *state["constant_steps"])
        )

    def _check_own_state(self, state: dict[str, Any]) -> None:
        """It can change after the rehearsal. Checkpoints that cannot be read must not replace sound ones."""
        if state["style_state"]:
            holder = f"{type(self._style).__name__}.state_dict"
            try:
                check_readable({"state": state["style_state"]}, holder)
            except InputError as error:  # as such, it would end the whole sweep
                raise RunError(str(error)) from None

    def _write_weights(self, files: Sequence[StoredPath], model: Model, networks: dict[str, Any]) -> None:
        """The model as each file, and beside it those of `networks` that a later run could start from."""
        contents = dict.fromkeys(files, encode_weights(*model))
        if others := self._other_networks(model[1].holds):
            card = ModelCard(step=model[1].step, holds={name: name for name in others})
            state = with_prefixes({name: networks[name] for name in others})
            # A user's own can hold other values too, which only a checkpoint can store.
            tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
            contents |= dict.fromkeys(map(self._trial.partner, files), encode_weights(tensors, card))
        for file, content in contents.items():
            file.write(content, self._patience)

    def _other_networks(self, holds: Mapping[str, str]) -> list[str]:
        """The discriminators, and whatever else is trained but is no part of the model.

        A name with a dot is the key of a loss or another part, which takes no `weights`.
        """
        components = self._components
        trained = {parameter for each in components.optimizers for parameter in each.parameters}
        return [
            name
            for name, network in components.networks.items()
            if name in components.discriminators
            or not ("." in name or name in holds.values() or trained.isdisjoint(network.parameters()))
        ]

    def rehearse(self) -> None:
        """Encode a checkpoint and the weights, without writing them, to find what cannot be saved."""
        state, model = snapshot((self._state(Progress()), self._model(Progress())))
        check_readable(state, "a network's, optimizer's or style's state")
        encode_weights(*model)

    def _state(self, progress: Progress) -> dict[str, Any]:
        return {
            "style": self._style.config.style,
            "seed": self._style.config.seed,
            "scoring": self._scoring_rules(),
            "progress": asdict(progress),
            "constant_steps": self._constant_steps,
            "restart_schedule": self._style.config.train.restart_schedule is True,
            "components": self._components.state_dict(),
            "style_state": self._style.state_dict(),
            "callbacks": self.callbacks.state_dict() if self.callbacks else {},
        }

    def keep_weights(self, progress: Progress) -> None:
        if self._components.world.is_chief:
            components, model = self._components, self._model(progress)
            others = self._other_networks(model[1].holds)
            copies = snapshot(
                (model, {name: components.scored_state(components.scored(name)) for name in others})
            )
            self.writer.submit(
                partial(self._write_weights, [self._trial.kept_weights(progress.step)], *copies)
            )

    def write_pictures(
        self, step: int, pictures: dict[str, Tensor], send: Callable[[Pictured], None]
    ) -> Pictured:
        """`send` is called once they are on storage."""
        pictures = snapshot(pictures)
        pictured = Pictured(step, {key: picture_name(key, step) for key in pictures})

        def write() -> None:
            for key, picture in pictures.items():
                (self._folder / pictured.files[key]).write(encode_png(picture), self._patience)
            send(pictured)

        if pictures:
            self.writer.submit(write)
        return pictured

    def _model(self, progress: Progress) -> Model:
        module, values = self._style.saved_model()
        scores = progress.last.scores if progress.last and progress.last.step == progress.step else {}
        card = describe(self._style, module, values).changed(step=progress.step, scores=scores)
        return self._components.scored_state(module), self._prober.add_probes(module, card)
