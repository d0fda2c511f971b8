"""What `raysr eval` reports for a saved burst model."""

from typing import Any

import torch
from torch import nn

from raysr.config.fields import resolve_location
from raysr.errors import InputError
from raysr.styles.burst.config import ValBurstsConfig
from raysr.styles.burst.data.layouts import find_layout
from raysr.styles.burst.data.sets import open_validation_set
from raysr.styles.burst.data.synthesis import Synthesis, SynthesisConfig
from raysr.styles.burst.scorer import BurstScorer, mean_scores


def score_folder(
    network: nn.Module, description: dict[str, Any], device: torch.device, hr: str, options: dict[str, Any]
) -> dict[str, Any]:
    """Score on photographs or recorded bursts, made and judged as in training unless `options` differ."""
    if "lr" in options:
        raise InputError(
            "a burst model takes no --lr. Give --hr a folder of photographs to make bursts from, "
            "or one of recorded bursts with their ground truth."
        )
    if options.get("channel", "rgb") != "rgb":
        raise InputError("a burst model is scored on linear RGB, which has no Y. Leave out --channel.")
    frames = options.get("frames", description["frames"])
    if description["network"].get("frames", frames) != frames:
        raise InputError(f"this network was built for {description['frames']} frames. Leave out --frames.")
    synthesis = Synthesis(SynthesisConfig(**description["synthesis"]), frames, description["scale"])
    border = options.get("border", description["facts"]["protocol"]["boundary_ignore"])
    scorer = BurstScorer(scale=synthesis.scale, boundary_ignore=border)
    folder = resolve_location(hr)
    section = ValBurstsConfig(bursts=folder) if find_layout(folder) else ValBurstsConfig(hr=folder)
    try:
        bursts = open_validation_set(section, synthesis, scorer.min_size)
    except InputError as error:
        raise InputError(error.message) from None  # its key is one of a file's, and here is no file
    rows, baselines = {}, []
    for index in range(len(bursts)):
        pair = bursts.load(index, device)
        baselines.append(scorer.score(scorer.baseline(pair), pair, aligned=bursts.aligned))
        rows[pair.name] = scorer.score(scorer.output(network, pair), pair, aligned=bursts.aligned)
    return {
        "protocol": scorer.protocol(aligned=bursts.aligned) | {"frames": frames},
        **mean_scores(rows.values()),
        "images": len(rows),
        "per_image": rows,
        "baseline": mean_scores(baselines),
    }
