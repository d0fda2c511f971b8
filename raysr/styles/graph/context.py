"""What a built-in injector or loss can see beyond its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from raysr.data.seeding import derive_seed
from raysr.errors import InputError, under_key

State = dict[str, Tensor]


@dataclass(frozen=True)
class Context:
    """One micro-batch's tensors by key, with the networks and the seed that injectors and losses need."""

    state: State
    networks: Mapping[str, nn.Module]
    step: int
    seed: int
    positions: Sequence[int]
    """The samples' places in the stream, which do not depend on the worker that drew them."""
    training: bool
    purpose: str = ""
    """The path of the part that is running. It goes into the seed, so that parts get different noise."""
    averages: Mapping[str, nn.Module] = field(default_factory=dict)
    """In training, the moving averages of the networks that have one."""

    def within(self, part: object) -> Self:
        return replace(self, purpose=f"{self.purpose}/{part}")

    def read(self, keys: Sequence[str]) -> list[Tensor]:
        return [self.state[key] for key in keys]

    def call(self, network: str, inputs: Sequence[Tensor]) -> Any:
        # Some networks change their input in place, and later parts read the same tensors.
        return self.networks[network](*(tensor.clone() for tensor in inputs))

    def call_average(self, network: str, inputs: Sequence[Tensor]) -> Any:
        if not self.training:  # `networks` are the averages then
            return self.call(network, inputs)
        if network not in self.averages:
            raise InputError(f"'{network}' has no moving average. Set `train.ema`, such as 0.999.", key="ema")
        return replace(self, networks=self.averages).call(network, inputs)

    def call_for_tensor(self, network: str, inputs: Sequence[Tensor]) -> Tensor:
        output = self.call(network, inputs)
        if not isinstance(output, Tensor):
            raise InputError(f"'{network}' gave a {type(output).__name__}, but this loss needs one tensor")
        return output

    def noise(self, like: Tensor, *, uniform: bool = False) -> Tensor:
        """N(0, 1) or U(0, 1) in float32. A sample gets the same however the batch is split."""
        draw = torch.rand if uniform else torch.randn
        if like.shape[:1] != (len(self.positions),):  # not one row for each sample
            return draw(like.shape, device=like.device)
        generator = torch.Generator(like.device)
        seeds = (derive_seed(self.seed, position, self.purpose) for position in self.positions)
        return torch.stack(
            [draw(like.shape[1:], generator=generator.manual_seed(s), device=like.device) for s in seeds]
        )

    def choose(self, count: int) -> int:
        """One of `count` options, the same for the whole batch."""
        return derive_seed(self.seed, self.step, self.purpose) % count

    @contextmanager
    def locating_errors(self, path: str, reads: Sequence[str]) -> Iterator[None]:
        """Name the section and its inputs' shapes in any error, since torch's own messages name neither."""
        try:
            with under_key(path):
                yield
        except InputError:
            raise
        except Exception as error:
            given = ", ".join(f"{key} {list(self.state[key].shape)}" for key in reads)
            error.add_note(f"It happened in {path}, given {given or 'nothing'}.")
            raise
