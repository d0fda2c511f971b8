"""Saving a trial: checkpoints, weights and history, in an order that survives a crash."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from torch import Tensor

from raysr.data.images.codec import encode_png
from raysr.errors import InputError, RunError
from raysr.records.card import ModelCard
from raysr.records.folder import WEIGHTS_FILES, TrialFolder, checkpoint_name, picture_name
from raysr.records.history import write_history
from raysr.records.reports import Measured, Pictured, Role, Saved
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience
from raysr.training.checkpoint import files as checkpoints
from raysr.training.checkpoint.card import describe
from raysr.training.checkpoint.writer import BackgroundWriter
from raysr.training.interface.callbacks import Callbacks
from raysr.training.interface.style import Style
from raysr.training.probing import Prober
from raysr.training.progress import Progress
from raysr.training.state import check_readable, encode_checkpoint, snapshot
from raysr.weights.files import encode_weights
from raysr.weights.layouts import with_prefixes
from raysr.weights.probe import Call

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
    """Saves a trial's checkpoints, weights, pictures and history in its folder."""

    clock = staticmethod(time.monotonic)

    def __init__(
        self,
        style: Style[Any],
        callbacks: Callbacks | None = None,
        first_calls: dict[str, Call] | None = None,
    ) -> None:
        self.constant_until: int | None = None
        """The last step before a cool-down, whose checkpoint is kept."""
        self._constant_steps: list[int] = []
        """That step once it is saved, and the best up to it."""
        self.style = style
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
        return self.clock() - self._saved_at >= self.style.config.train.checkpoint_after

    @property
    def has_unsaved_history(self) -> bool:
        return bool(self._unsaved)

    def add_to_history(self, report: Measured) -> None:
        self._unsaved.append(report)

    def go_on_from(self, state: dict[str, Any], progress: Progress) -> None:
        """Take this checkpoint of the trial's own as the last that was saved."""
        self._constant_steps = state.get("constant_steps", [])
        self._note_constant_end(progress)
        if self.callbacks is not None:
            self.callbacks.load_state_dict(state["callbacks"])
        self._saved_step, self._latest, self._previous = progress.step, progress.step, state["previous_step"]
        self._saved_unannounced = progress.unannounced

    def forget_last_save(self) -> None:
        self._saved_step = None

    def find_constant_end(self) -> None:
        """Call it once the schedules are settled."""
        ends = (optimizer.plan.constant_until for optimizer in self._components.optimizers)
        self.constant_until = min(filter(None, ends), default=None)

    def _note_constant_end(self, progress: Progress) -> None:
        if progress.step == self.constant_until:
            self._constant_steps = [progress.step, *([progress.best.step] if progress.best else [])]
        elif progress.step < (self.constant_until or 0):
            self._constant_steps = []

    def _scoring_rules(self) -> dict[str, Any]:
        return {"metric": self.style.config.deciding_score(), "facts": self.style.all_facts}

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
        copies = state and snapshot((state, self.model(progress)))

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
        self.write_weights([self._trial.weights(role) for role in roles], model, networks)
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
            holder = f"{type(self.style).__name__}.state_dict"
            try:
                check_readable({"state": state["style_state"]}, holder)
            except InputError as error:  # as such, it would end the whole sweep
                raise RunError(str(error)) from None

    def write_weights(self, files: Sequence[StoredPath], model: Model, networks: dict[str, Any]) -> None:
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
        state, model = snapshot((self._state(Progress()), self.model(Progress())))
        check_readable(state, "a network's, optimizer's or style's state")
        encode_weights(*model)

    def _state(self, progress: Progress) -> dict[str, Any]:
        return {
            "style": self.style.config.style,
            "seed": self.style.config.seed,
            "scoring": self._scoring_rules(),
            "progress": asdict(progress),
            "constant_steps": self._constant_steps,
            "restart_schedule": self.style.config.train.restart_schedule is True,
            "components": self._components.state_dict(),
            "style_state": self.style.state_dict(),
            "callbacks": self.callbacks.state_dict() if self.callbacks else {},
        }

    def keep_weights(self, progress: Progress) -> None:
        if self._components.world.is_chief:
            components, model = self._components, self.model(progress)
            others = self._other_networks(model[1].holds)
            copies = snapshot(
                (model, {name: components.scored_state(components.scored(name)) for name in others})
            )
            self.writer.submit(
                partial(self.write_weights, [self._trial.kept_weights(progress.step)], *copies)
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

    def model(self, progress: Progress) -> Model:
        module, values = self.style.saved_model()
        scores = progress.last.scores if progress.last and progress.last.step == progress.step else {}
        card = describe(self.style, module, values).changed(step=progress.step, scores=scores)
        return self._components.scored_state(module), self._prober.add_probes(module, card)
