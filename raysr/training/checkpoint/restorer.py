"""Restoring a trial from a checkpoint: its state, its schedules, and the weights files that go with it."""

import logging
from functools import cache, partial
from typing import Any

from raysr.errors import InputError
from raysr.records.card import ModelCard
from raysr.records.folder import TrialFolder
from raysr.records.history import last_rates
from raysr.records.kept_starts import kept_checkpoint
from raysr.records.reports import Role, Validated
from raysr.records.rewind import Rewind
from raysr.records.scores import metric_fingerprints, scored_alike
from raysr.storage.paths import StoredPath
from raysr.training.checkpoint import files as checkpoints
from raysr.training.checkpoint.checkpointer import Checkpointer, Model
from raysr.training.checkpoint.rewinding import begin_rewind, remove_later_steps
from raysr.training.optim.continuing import RateRequest, continue_schedules, describe_rates, step_to_redo_from
from raysr.training.progress import Progress
from raysr.weights.files import encode_weights, read_card
from raysr.weights.probe import probe_failure

log = logging.getLogger(__name__)


class Restorer:
    """Loads a checkpoint into the style that a `Checkpointer` saves, which then goes on from there."""

    def __init__(self, checkpointer: Checkpointer, rates: RateRequest | None = None) -> None:
        self._checkpointer = checkpointer
        self._style = checkpointer.style
        self._components = self._style.components
        self._folder = self._components.folder
        self._trial = TrialFolder(self._folder)
        self._rates = rates or RateRequest()
        self._rate_remarks: dict[str, str] = {}
        """After `restore`: for each optimizer whose rates were planned otherwise, what has come of that."""
        self.constant_start: StoredPath | None = None
        """After `restore`: the checkpoint that a longer fork took in place of the cooled one."""
        self.rewind: Rewind | None = None
        """After `restore`, on the chief: the last time that the trial went back."""

    def restore(self, resume_from: StoredPath | None, *, code_edited: bool = False) -> Progress:
        """Load the trial's newest undamaged checkpoint, or else `resume_from` if there is one.

        With `code_edited`, its scores are dropped if its weights no longer give their stored probe's output.
        """
        world = self._components.world
        state = world.from_chief(self._state_to_go_on_from() if world.is_chief else None)
        if state is None:
            self._checkpointer.find_constant_end()
            return self.start_from(resume_from) if resume_from else Progress()
        if world.is_chief:
            self._repair_weights(state)
        progress = self._load(state)
        self._continue_schedules(state, self._trial, forked=False)
        self._checkpointer.go_on_from(state, progress)
        stale = world.from_chief(world.is_chief and code_edited and self._computes_otherwise(state))
        if stale:
            self._checkpointer.forget_last_save()  # so that the weights are written again, with a new probe
        best = world.from_chief(self._stored_best(stale=stale) if world.is_chief else None)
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
        self._checkpointer.write_weights([file], self._model_of(state, file), networks)

    def _model_of(self, state: dict[str, Any], source: StoredPath) -> Model:
        """A checkpoint's weights and card. It is loaded into the networks."""
        weights, now = self._checkpointer.model(self._load(state))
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
        self._checkpointer.find_constant_end()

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
        file = kept_checkpoint(self._trial.run, file)
        source = TrialFolder.holding(file)
        state = world.from_chief(checkpoints.read_checkpoint(file) if world.is_chief else {})
        if (step := self._redo_from(state, source)) is not None and source is not None:
            constant = self.constant_start = source.checkpoint(step)
            state = world.from_chief(checkpoints.read_checkpoint(constant) if world.is_chief else {})
            log.warning("The run is longer, so it starts before the cool-down, from %s", constant)
        progress = self._load(state)
        self._continue_schedules(state, source, forked=True)
        return Progress(step=progress.step, samples=progress.samples, forked_at=progress.step)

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
