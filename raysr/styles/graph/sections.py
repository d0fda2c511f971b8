"""The keys of one step, and of its injectors and losses."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from raysr.config.gates import Gate, GatedPart
from raysr.config.parts import Catalog
from raysr.errors import InputError
from raysr.losses.catalog import ADVERSARIAL_LOSSES
from raysr.styles.common import LossTerm
from raysr.styles.graph.injectors import INJECTORS, Operation
from raysr.styles.graph.keys import Key, Keys
from raysr.styles.graph.losses import GRAPH_LOSSES, CriterionConfig, Loss, PairLoss

NetworkUse = tuple[str, str]
"""`generator` or `discriminator`, and the network's name."""


def _network_in(arguments: dict[str, Any]) -> NetworkUse | None:
    kinds = (kind for kind in ("generator", "discriminator") if kind in arguments)
    return next(((kind, arguments[kind]) for kind in kinds), None)


class InjectorConfig(Operation, GatedPart):
    """Reads keys of the state and writes new ones."""

    catalog: ClassVar[Catalog] = INJECTORS

    inputs: Keys = Field((), alias="in")
    """The key to read, or a list of them."""
    out: Keys = ()
    """The key to write, or a list to unpack into. Default: the injector's name."""
    only: Literal["train", "eval"] | None = None
    """Run only in training, or only in evaluation and the saved model. Default: in both."""
    grad: bool = True
    """`false` runs it without gradients."""

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        inner, (least, most) = self.innermost, self.kind.takes
        if not least <= len(self.inputs) <= most:
            wanted = {0: "no key", 1: "one key, such as `in: lq`"}.get(int(min(most, 2)), "two keys or more")
            raise InputError(f"'{inner.type}' reads {wanted}", key="in")
        if self.type == "foreach" and not self.inputs:
            raise InputError("'foreach' needs a key to slice", key="in")
        if len(self.out) > 1 and not self.kind.unpacks:
            raise InputError(f"'{inner.type}' gives one result, so name one key", key="out")
        if self.only == "eval" and self.every != 1:
            raise InputError("evaluation heeds `after` and `before` alone. Leave this out.", key="every")
        if not inner.is_user_code and "epoch" not in str(inner.arguments):
            inner.build()  # cheap, and it checks the arguments against each other
        return self

    @property
    def network(self) -> NetworkUse | None:
        inner = self.innermost
        return None if inner.is_user_code else _network_in(inner.arguments)

    @property
    def reads(self) -> dict[str, str]:
        """Each state key that it reads, and the field that names it."""
        inner = self.innermost
        scale = inner.arguments["scale"] if inner.type == "add_noise" else None
        return dict.fromkeys(self.inputs, "in") | ({scale: "scale"} if isinstance(scale, str) else {})

    def writes(self, name: str) -> tuple[str, ...]:
        out = self.out or (name,)
        return (*out, *(f"{out[0]}_{suffix}" for suffix in self.kind.suffixes))


class GraphLossConfig(LossTerm, CriterionConfig):
    """One term of a step's loss."""

    catalog: ClassVar[Catalog] = GRAPH_LOSSES

    fake: Keys = ()
    """The generated key. A list gives a discriminator, or a loss of your own, several arguments."""
    real: Keys = ("hq",)
    """The key that it is compared with, which gets no gradient."""
    inputs: Keys = Field((), alias="in")
    """For `geometric` and `translational`, in place of `fake`: what the generator is run on."""

    @model_validator(mode="before")
    @classmethod
    def _ask_for_a_side(cls, values: Any) -> Any:
        name = values.get("type") if isinstance(values, dict) else values
        if isinstance(name, str) and name.lower() in (*ADVERSARIAL_LOSSES.entries, "ragan"):
            raise InputError(
                f"say which side this is: `type: generator_gan` or `type: discriminator_gan`, "
                f"with `objective: {name}`",
                key="type",
            )
        return values

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        needed, other = ("in", "fake") if self.type in ("geometric", "translational") else ("fake", "in")
        given = {"fake": self.fake, "in": self.inputs}
        if given[other]:
            raise InputError(f"'{self.type}' reads `{needed}`, not `{other}`", key=other)
        if not given[needed]:
            raise InputError(f"'{self.type}' needs the key `{needed}`, naming a key of the state")
        if self.type.endswith("_gan") and not self.is_user_code:
            if len(self.real) != len(self.fake):
                raise InputError(
                    "the discriminator is called on both, so list as many keys as `fake`", "real"
                )
            if "noise_type" in self.arguments and "noise" not in self.arguments:
                raise InputError("has no effect without `noise`", key="noise_type")
        elif self.type == "ldl":
            if (len(self.fake), len(self.real)) != (1, 2):
                raise InputError(
                    "'ldl' compares one `fake` with `real: [hq, averaged]`, where `averaged` comes from a "
                    "`generator` injector with `ema: true`",
                    key="real" if len(self.fake) == 1 else "fake",
                )
        elif not self.is_user_code and (len(self.fake) > 1 or len(self.real) != 1):
            field = "fake" if len(self.fake) > 1 else "real"
            raise InputError(f"'{self.type}' compares two images, so name one key", key=field)
        return self

    @property
    def network(self) -> NetworkUse | None:
        return None if self.is_user_code else _network_in(self.arguments)

    @property
    def fake_keys(self) -> tuple[str, ...]:
        return self.fake or self.inputs

    @property
    def gradient_keys(self) -> tuple[str, ...]:
        """Those that it passes a gradient to."""
        return () if self.type == "discriminator_gan" else self.fake_keys

    @property
    def reads(self) -> dict[str, str]:
        """Each state key that it reads, and the field that names it."""
        return dict.fromkeys(self.fake_keys, "fake" if self.fake else "in") | dict.fromkeys(self.real, "real")

    def build(self, **supplied: Any) -> Loss:
        built = super().build(**supplied)
        return built if isinstance(built, Loss) and not self.is_user_code else PairLoss(built)


def _with_own_optimizers(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    plain = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return {name: name for name in names} if plain else value


_Trained = Annotated[dict[Key, Key], BeforeValidator(_with_own_optimizers, Keys | dict[Key, Key])]


class StepConfig(Gate):
    """One update: the injectors in order, then the sum of the losses."""

    trains: _Trained = Field(default_factory=dict)
    """A network or a list, each with the `optimizers` entry of its name; or a mapping to other entries."""
    requires: Keys = ()
    """Keys of earlier steps. Whenever one of them has not been written, this step is skipped."""
    injectors: dict[Key, InjectorConfig] = Field(default_factory=dict)
    """In the order in which they run, under names of your choice."""
    losses: dict[Key, GraphLossConfig] = Field(default_factory=dict)
    """Under names of your choice."""

    @model_validator(mode="after")
    def _check_purpose(self) -> Self:
        if self.losses and not self.trains:
            raise InputError("has losses but trains nothing. Name a network under `trains`.")
        if not self.injectors and not self.trains:
            raise InputError("does nothing. Give it `injectors`, or `trains` and `losses`.")
        return self
