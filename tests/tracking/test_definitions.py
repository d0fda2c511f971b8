"""The pickle of a script's classes outlives raysr's private names."""

import subprocess
import sys

SAVE = """
import pickletools, pydantic, raysr
from raysr.tracking.definitions import dump_definitions

USUAL = raysr.OptimizerConfig(lr=0.5, schedule="cosine")

class Inner(raysr.Section):
    gain: float = 2

class Mine(raysr.Style):
    class Config(raysr.StyleConfig):
        scores = {"error": "lower"}
        inner: Inner = Inner()
        optimizer: raysr.OptimizerConfig = USUAL
        width: int = 2

        @pydantic.field_validator("width")
        @classmethod
        def _doubled(cls, width):
            return 2 * width

Mine.Config(name="a", style="__main__:Mine", output=".", train={"steps": 1})
content = dump_definitions({"Mine": Mine})
names = {text for _, text, _ in pickletools.genops(content) if str(text).startswith("raysr.")}
assert not names, names
open("definitions.pkl", "wb").write(content)
"""
LOAD = """
from raysr.tracking.definitions import load_definitions

style = load_definitions(open("definitions.pkl", "rb").read())[0]["Mine"]
keys = {"train": {"steps": 1}, "width": 3, "inner": {"gain": 4}}
config = style.Config(name="a", style="__main__:Mine", output=".", **keys)
assert (config.width, config.inner.gain, config.optimizer.schedule.type) == (6, 4, "cosine")
assert config.directions() == {"val/error": "min"}
"""


def test_it_names_nothing_private_and_keeps_the_authors_own_keys(tmp_path):
    for program in (SAVE, LOAD):
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
