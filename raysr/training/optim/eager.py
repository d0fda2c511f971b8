"""torch's optimizers without the wrappers that keep them out of `torch.compile`.

Those import the compiler at the start of every worker, though raysr compiles only networks.
docs/performance.md has what that costs.
"""

import inspect

import torch
from torch import optim


class EagerOptimizer(optim.Optimizer):
    """The base class, with its methods as they are inside those wrappers."""

    add_param_group = inspect.unwrap(optim.Optimizer.add_param_group)
    state_dict = inspect.unwrap(optim.Optimizer.state_dict)
    load_state_dict = inspect.unwrap(optim.Optimizer.load_state_dict)


class Adam(EagerOptimizer, optim.Adam):
    """`torch.optim.Adam`."""

    step = torch.no_grad()(inspect.unwrap(optim.Adam.step))


class AdamW(Adam, optim.AdamW):
    """`torch.optim.AdamW`."""
