"""Saving and restoring a trial: checkpoints, weights and history, in an order that survives a crash."""

import copy
import logging
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from raysr.data.images.codec import encode_png
from raysr.errors import InputError
from raysr.networks.weights.files import encode_weights, read_description
from raysr.storage.formats import BEST_WEIGHTS, LAST_WEIGHTS
from raysr.storage.paths import StoredPath
from raysr.training.checkpoint import files as checkpoints
from raysr.training.checkpoint.history import write_history
from raysr.training.checkpoint.writer import BackgroundWriter, snapshot
from raysr.training.progress import Progress
from raysr.training.reports import Measured, Pictured, Saved, Validated
from raysr.training.style import Style

log = logging.getLogger(__name__)

Model = tuple[dict[str, Any], dict[str, Any]]  # the saved network's state dict and description


def _kept_name(step: int) -> str:
    return f"weights/step-{step:09d}.safetensors"


class Checkpointer:
    """Saves a trial's checkpoints, weights, pictures and history in its folder, and restores the trial."""

    def __init__(self, style: Style[Any]) -> None:
        self._style = style
        self._components = style.components
        self._folder = style.components.folder
        self._unsaved: list[Measured] = []
        self._latest: int | None = None
        self._previous: int | None = None
        self.writer = BackgroundWriter()

    def add_to_history(self, report: Measured) -> None:
        self._unsaved.append(report)

    def restore(self, resume_from: StoredPath | None) -> Progress:
        """Load the trial's newest undamaged checkpoint, or else `resume_from` if there is one."""
        world = self._components.world
        state = world.from_chief(checkpoints.read_newest_checkpoint(self._folder) if world.is_chief else None)
        if state is None:
            return self.start_from(resume_from) if resume_from else Progress()
        if world.is_chief:
            self._replace_missing_best(state)
        progress = self._load(state)
        self._latest, self._previous = progress.step, state["previous_step"]
        best = world.from_chief(self._stored_best() if world.is_chief else None)
        progress.adopt_best(best, self._style.config.deciding_score())
        return progress

    def try_to_restore(self) -> None:
        """Raise what `restore` would, without changing a file."""
        if (state := checkpoints.read_newest_checkpoint(self._folder)) is not None:
            self._load(state)

    def _replace_missing_best(self, newest: dict[str, Any]) -> None:
        """Write the best weights again if the user has moved them away."""
        best, file = newest["progress"]["best"], self._folder / BEST_WEIGHTS
        if best is None or file.is_file() or newest["yardstick"] != self._scoring_rules():
            return
        try:
            state = checkpoints.read_checkpoint(self._folder / checkpoints.checkpoint_name(best["step"]))
        except InputError as error:
            return log.warning("%s is missing, so the best is sought anew: %s", file, error)
        file.write(encode_weights(*self._model(self._load(state))))
        log.warning("%s was missing, and has been written again from its checkpoint", file)

    def start_from(self, file: StoredPath) -> Progress:
        """Load another run's checkpoint, without its scores, whose weights are not in this folder."""
        world = self._components.world
        progress = self._load(world.from_chief(checkpoints.read_checkpoint(file) if world.is_chief else {}))
        return Progress(step=progress.step, samples=progress.samples)

    def _load(self, state: dict[str, Any]) -> Progress:
        config = self._style.config
        if state["style"] != config.style:
            raise InputError(f"the checkpoint is of the style {state['style']}, not {config.style}")
        progress = Progress.from_state_dict(state["progress"])
        if progress.step > config.train.total_steps:
            raise InputError(f"the checkpoint is at step {progress.step}, past the run's end", "train.steps")
        self._components.load_state_dict(state["workbench"])
        self._style.load_state_dict(state["style_state"])
        return progress

    def _stored_best(self) -> Validated | None:
        """The best weights are written before their checkpoint, so after a crash they can be ahead of it."""
        file = self._folder / BEST_WEIGHTS
        description = read_description(file.local or file.read()) if file.is_file() else None
        if description is None:
            return None
        if all(description[key] == value for key, value in self._scoring_rules().items()):
            return Validated(description["step"], description["scores"])
        kept = self._folder / _kept_name(description["step"])
        log.warning("the scoring has changed, so the best is sought anew; the earlier best is now %s", kept)
        kept.write(file.read())
        file.delete()
        return None

    def _scoring_rules(self) -> dict[str, Any]:
        return {"metric": self._style.config.deciding_score(), "facts": self._style.facts()}

    def save(self, progress: Progress, send: Callable[[Saved], None]) -> None:
        """Every rank must call this together. The chief writes, and calls `send` when it has."""
        step, is_chief = progress.step, self._components.world.is_chief
        if step != self._latest or self._unsaved:
            if step != self._latest:
                self._latest, self._previous = step, self._latest
            state, history, self._unsaved = self._state(progress), self._unsaved, []
            if is_chief:
                self.writer.submit(partial(self._write, *snapshot((state, self._model(progress))), history))
        if is_chief:
            progress, skipped = copy.deepcopy(progress), self._components.skipped_updates()
            self.writer.submit(lambda: send(self._describe(progress, skipped)))

    def _write(self, state: dict[str, Any], model: Model, history: list[Measured]) -> None:
        step, best = state["progress"]["step"], (state["progress"]["best"] or {}).get("step")
        write_history(self._folder, step, history)
        weights = encode_weights(*model)
        if best == step:
            (self._folder / BEST_WEIGHTS).write(weights)
        (self._folder / LAST_WEIGHTS).write(weights)
        (self._folder / checkpoints.checkpoint_name(step)).write(checkpoints.encode_checkpoint(state))
        checkpoints.delete_checkpoints(self._folder, below=step, keep=(state["previous_step"], best))

    def rehearse(self) -> None:
        """Encode a checkpoint and the weights, without writing them, to find what cannot be saved."""
        state, model = snapshot((self._state(Progress()), self._model(Progress())))
        checkpoints.check_readable(checkpoints.encode_checkpoint(state))
        encode_weights(*model)

    def _state(self, progress: Progress) -> dict[str, Any]:
        return {
            "style": self._style.config.style,
            "seed": self._style.config.seed,
            "previous_step": self._previous,
            "yardstick": self._scoring_rules(),
            "progress": asdict(progress),
            "workbench": self._components.state_dict(),
            "style_state": self._style.state_dict(),
        }

    def _describe(self, progress: Progress, skipped: int) -> Saved:
        files = {"latest": checkpoints.checkpoint_name(progress.step)}
        weights = {"last": LAST_WEIGHTS}
        if progress.best is not None:
            weights["best"] = BEST_WEIGHTS
            best = checkpoints.checkpoint_name(progress.best.step)
            if (self._folder / best).is_file():
                files["best"] = best
        return Saved(
            progress.step, files, weights, progress.best, progress.last, progress.best_by_score, skipped
        )

    def keep_weights(self, progress: Progress) -> None:
        if self._components.world.is_chief:
            file, model = self._folder / _kept_name(progress.step), snapshot(self._model(progress))
            self.writer.submit(lambda: file.write(encode_weights(*model)))

    def write_pictures(self, step: int, send: Callable[[Pictured], None]) -> Pictured:
        """`send` is called once they are on storage."""
        pictures = snapshot(self._style.pictures(step))
        pictured = Pictured(step, {key: f"pictures/{key}/step-{step:09d}.png" for key in pictures})

        def write() -> None:
            for key, picture in pictures.items():
                (self._folder / pictured.files[key]).write(encode_png(picture))
            send(pictured)

        if pictures:
            self.writer.submit(write)
        return pictured

    def _model(self, progress: Progress) -> Model:
        module, description = self._style.model()
        scores = progress.last.scores if progress.last and progress.last.step == progress.step else {}
        common = {"style": self._style.config.style, "step": progress.step, "scores": scores}
        return module.state_dict(), {**description, **common, **self._scoring_rules()}
