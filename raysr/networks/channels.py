"""Saying so when a network is given images with other channels than it takes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from raysr.errors import InputError

_WRONG_CHANNELS = re.compile(r"expected input\[.*\] to have (\d+) channels, but got (\d+)")


@contextmanager
def explaining_channels(source: str, given: int) -> Iterator[None]:
    """Only running it tells what a network takes, since a dataset of the user's can have fed it anything."""
    try:
        yield
    except RuntimeError as error:
        if not (found := _WRONG_CHANNELS.search(str(error))):
            raise
        # The first layer can see a multiple of the channels, after pixels have been folded into them.
        raise other_channels(source, given * int(found[1]) // int(found[2])) from error


def other_channels(source: str, channels: int) -> InputError:
    return InputError(
        f"{source} takes {channels} input channels, and this command has only a grey or an RGB image to give "
        "it. Call `raysr.load_model(path)` on your own tensors from Python."
    )
