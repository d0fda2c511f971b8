import pytest

import raysr
from tests.importers.files import write_options


@pytest.fixture
def command(raysr_command):
    return raysr_command


@pytest.fixture
def convert(command, tmp_path):
    """The config that the written file gives, and the notes. Reading the option file must give the same."""

    def convert(*changes, **base):
        notes = command(
            "convert", write_options(tmp_path, *changes, **base), "-o", "converted.yml", "--overwrite"
        ).err
        experiment = raysr.load("converted.yml")
        assert experiment.values == raysr.load("options.yml").values
        return experiment.config, notes

    return convert
