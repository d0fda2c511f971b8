"""Scoring an upscaler on clips: a mean over the clips of the mean over each one's frames."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from raysr.data.pairs.clips.validation import ValClips
from raysr.data.pairs.interface import Input, Pair, ValidationSet
from raysr.errors import InputError, under_key
from raysr.metrics.catalog import IMAGE_METRICS, Direction
from raysr.metrics.fidelity import psnr_and_ssim
from raysr.metrics.flicker import FLICKER, Flicker
from raysr.networks.clips import WHOLE_CLIP, ClipForm, run_on_frames, window_indices
from raysr.networks.tiling import Network
from raysr.records.reports import Scores
from raysr.styles.paired.validator import PairValidator, PairValidatorFactory
from raysr.system.heartbeat import beat
from raysr.training.interface.components import Components
from raysr.training.interface.validator import OnOutput

# Of a recurrent network's output. REDS's clips fit, and larger frames go in shorter spans.
_PIXELS_AT_ONCE, _SHORTEST_SPAN = 2**27, 16
_PICTURED_REACH = 3  # the frames on each side that a recurrent network gets for a picture


class ClipValidator(PairValidator):
    """A row is a clip. Its frames pass through one at a time, and only its middle one is pictured."""

    pairs: ValClips
    form: ClipForm | None = None
    """How the network is called. None is frame by frame."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.further:
            raise InputError("the model reads more than the LR image, and clips give nothing else")
        config = self.pairs.config
        self.own_metrics = [FLICKER] if self.has_reference and not config.middle_only else []
        rules = {"skip_ends": config.skip_ends, "middle_only": config.middle_only, "mirror": config.mirror}
        self.protocol |= {"padding": config.padding} | {key: value for key, value in rules.items() if value}
        self._gives_every_output = True

    @property
    def directions(self) -> dict[str, Direction]:
        return {metric.name: metric.direction for metric in (*self.scorers, *self.own_metrics)}

    @property
    def left_out(self) -> list[str]:
        return []

    def report(self, network: Network | None, on_output: OnOutput | None = None) -> dict[str, Any]:
        """`on_output` gets each clip's middle frame."""
        self._gives_every_output = False
        try:
            return super().report(network, on_output)
        finally:
            self._gives_every_output = True

    def report_of(self, rows: Any) -> dict[str, Any]:
        return super().report_of(rows) | {"frames": sum(map(len, self.pairs.scored))}

    def _means(self, rows: Any) -> Scores:
        own = {
            each.name: statistics.fmean(row[each.name] for row in rows.values()) for each in self.own_metrics
        }
        return super()._means(rows) | own

    def _score(self, network: Network | None, on_output: OnOutput | None, index: int) -> tuple[str, Scores]:
        clips, name = self.pairs, self.pairs.names[index]
        scores: dict[str, list[float]] = defaultdict(list)
        flicker = Flicker(self._rules)
        with self.explaining_memory(name), under_key(self.key):
            for frame, lr, output in self._outputs(network, index):
                beat()
                sample: Pair | Input = Input(name, lr)
                if self.has_reference:
                    sample = Pair(name, lr, clips.target(index, frame, lr))
                if on_output is not None and self._gives_every_output:
                    on_output(f"{name}/{frame:08d}", output, sample)
                elif on_output is not None and frame == clips.middle(index):
                    on_output(name, output, sample)
                for metric, score in self._score_output(output, sample, self.scorers).items():
                    scores[metric].append(score)
                if self.own_metrics:
                    flicker.add(output, sample.further["hr"])
        row = {each.name: _mean(scores[each.name], each.ceiling) for each in self.scorers}
        return name, row | {each.name: flicker.value for each in self.own_metrics}

    def _outputs(self, network: Network | None, index: int) -> Iterator[tuple[int, Tensor, Tensor]]:
        """The number, the input and the output of each scored frame."""
        clips, form, config = self.pairs, self.form, self.pairs.config
        read, scored = partial(clips.input, index), clips.scored[index]
        if network is None or form is None:
            for frame in scored:
                yield frame, (lr := read(frame)), self.output(network, Input("", lr))
            return
        wanted = set(scored)

        def run(frames: list[tuple[int, Tensor]]) -> Any:
            inputs = [lr for _, lr in frames]
            if form.is_recurrent:
                run_span = self._run_both_ways if config.mirror else self._run_clip
                return list(zip(inputs, run_span(network, inputs), strict=True))
            number, middle = frames[len(frames) // 2]
            if number not in wanted:
                return [None] * len(frames) if form.gives_all else None
            output = self._run_clip(network, inputs)
            return list(zip(inputs, output, strict=True)) if form.gives_all else (middle, output)

        pixels = read(0)[0].numel() * self.scale**2 * (1 + config.mirror)
        span = min(max(_PIXELS_AT_ONCE // pixels, _SHORTEST_SPAN), WHOLE_CLIP)
        numbered = ((frame, read(frame)) for frame in range(clips.length(index)))
        results = run_on_frames(run, numbered, form, padding=config.padding, span=span)
        for frame, result in enumerate(results):
            if frame in wanted:
                yield frame, result[0], result[1]

    def _run_clip(self, network: Network, inputs: list[Tensor]) -> Tensor:
        return self.run(network, torch.stack(inputs), self.scale)

    def _run_both_ways(self, network: Network, inputs: list[Tensor]) -> Tensor:
        """The mean of each frame's two outputs, from the frames followed by the same backwards."""
        forwards, backwards = self._run_clip(network, inputs + inputs[::-1]).chunk(2)
        return (forwards + backwards.flip(0)) / 2

    def panels(self, network: Network, sample: Pair | Input) -> list[Tensor]:
        form, clips = self.form, self.pairs
        if form is None:
            return super().panels(network, sample)
        index = clips.names.index(sample.name)
        size = form.frames or 2 * _PICTURED_REACH + 1
        frames = window_indices(clips.middle(index), clips.length(index), size, clips.config.padding)
        window = torch.stack([clips.input(index, frame) for frame in frames])

        def on_middle(crop: Tensor) -> Tensor:
            """Runs the same central crop of the whole window."""
            height, width = crop.shape[-2:]
            top, left = (window.shape[-2] - height) // 2, (window.shape[-1] - width) // 2
            output = network(window[None, ..., top : top + height, left : left + width].to(crop.device))
            return output if form.gives_middle else output[:, size // 2]

        return super().panels(on_middle, sample)


class ClipValidatorFactory(PairValidatorFactory):
    """For the sets of `sr`, which may be images or clips."""

    def create(self, name: str, components: Components, pairs: ValidationSet) -> PairValidator:
        if not isinstance(pairs, ValClips):
            return super().create(name, components, pairs)
        scorers = dict.fromkeys(IMAGE_METRICS, partial(psnr_and_ssim, protocol=self.protocol))
        return ClipValidator(name, components, pairs, scorers, self.protocol, self.scale, self.further)


def _mean(scores: list[float], ceiling: float) -> float:
    """One exact frame must not make the clip's mean infinite. A clip of only such frames is, to be noted."""
    if min(scores) > ceiling:
        return min(scores)
    return statistics.fmean(min(score, ceiling) for score in scores)
