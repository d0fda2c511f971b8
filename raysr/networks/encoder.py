"""Images to unit vectors: a trunk that gives features, and an embedder on top."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, NonNegative
from raysr.errors import InputError, suggest


class Encoder(nn.Module):
    """A trunk and an embedder, for images in [0, 1].

    A trunk with a `pretrained_cfg`, as timm's have, gets them normalised by its `mean` and `std`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, trunk: nn.Module, embedder: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk
        self.embedder = embedder
        expected = getattr(trunk, "pretrained_cfg", {})
        for name, neutral in {"mean": 0.0, "std": 1.0}.items():
            values = torch.tensor(expected.get(name, [neutral]), dtype=torch.float32)
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)

    def features(self, images: Tensor) -> Tensor:
        return self.trunk((images - self.mean) / self.std)  # one channel is broadcast to three

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.embedder(self.features(images)).float())


class ConvTrunk(nn.Sequential):
    """For small images: blocks of a convolution, halving, batch norm and ReLU. The last map is flattened."""

    def __init__(self, num_in_ch: int, num_feat: Count = 32, num_block: Count = 3) -> None:
        super().__init__()
        for block in range(num_block):
            self.append(nn.Conv2d(num_feat if block else num_in_ch, num_feat, 3, padding=1, bias=False))
            self.extend([nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(num_feat), nn.ReLU(inplace=True)])
        self.append(nn.Flatten())


def timm_trunk(
    model: str,
    input_size: int | list[int],
    pretrained: bool = True,
    pool: str | None = None,
    drop_path: Annotated[NonNegative, Field(lt=1)] = 0.0,
) -> nn.Module:
    """Any timm `model` without its classifier; `pool` is timm's `global_pool`, such as `avgmax`."""
    import timm

    name = model.removeprefix("timm/")
    if ":" in name or not timm.is_model(name):
        hint = suggest(name, timm.list_models())
        hint = hint if hint.startswith("Did you mean") else "Use a name from timm.list_models()."
        raise InputError(f"timm has no model '{model}'. {hint}", key="model")
    try:
        published = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"timm has no weights '{model}'. {suggest(name, tags)}", key="model") from error
    options: dict[str, Any] = {
        "img_size": input_size if published and published.fixed_input_size else None,
        "global_pool": pool,
        "drop_path_rate": drop_path or None,
    }
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except (TypeError, AssertionError) as error:
        raise InputError(f"timm cannot build '{name}' with these keys at this size: {error!r}") from error
    except Exception as error:  # the download can fail in many ways
        advice = " Give a local file as `weights`, or set `pretrained: false`." if pretrained else ""
        raise InputError(f"cannot get '{name}' ({type(error).__name__}: {error}).{advice}") from error


class MlpEmbedder(nn.Sequential):
    """A linear layer to `dim` numbers, after a linear layer and ReLU for each width in `hidden`."""

    def __init__(self, in_features: int, dim: Count = 128, hidden: tuple[Count, ...] = ()) -> None:
        super().__init__()
        for width in hidden:
            self.extend([nn.Linear(in_features, width), nn.ReLU(inplace=True)])
            in_features = width
        self.append(nn.Linear(in_features, dim))


def identity_embedder() -> nn.Module:
    """The trunk's features are the embedding."""
    return nn.Identity()
