"""The outcome of `data prepare`: its counts, and the lines that an experiment needs to use it."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from raysr.data.images.pair_names import ENDING, LR_FOLDER
from raysr.data.prepare.items import Item
from raysr.data.prepare.rules import FATES, POOR, Thresholds
from raysr.data.prepare.splitting import SETS, TRAIN, Split, classes_of
from raysr.storage.paths import StoredPath

_USUAL_WINDOW = 5


@dataclass(frozen=True)
class Prepared:
    out: StoredPath
    items: list[Item]
    """Every file, member of an archive and chosen frame."""
    kept: list[Item]
    """A pair counts once."""
    read: int
    """How many images no earlier run had measured."""
    thresholds: Thresholds
    split: Split
    scale: int | None
    """Of pairs."""
    sharded: bool
    tile: int

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Of the sets that have any image."""
        counts = Counter(item.split for item in self.kept)
        return {name: counts[name] for name in SETS if counts[name]}

    @cached_property
    def left_out(self) -> dict[str, int]:
        """The files of each fate."""
        counts = Counter(item.fate for item in self.items)
        return {fate: counts[fate] for fate in FATES if counts[fate]}

    @property
    def frames(self) -> int:
        """Of each clip, or 0 for images."""
        return len(self.kept[0].frames) if self.kept else 0

    @property
    def headline(self) -> str:
        sets = ", ".join(f"{count:,} in {name}" for name, count in self.sizes.items())
        unit = "clip" if self.frames else "pair" if self.scale else "image"
        kept = f"{len(self.kept):,} {unit}{'' if len(self.kept) == 1 else 's'}"
        return f"Kept {kept} of {len(self.items):,} files" + (f": {sets}" if sets else "")

    @cached_property
    def usage(self) -> str:
        """YAML for an experiment file."""
        classes = classes_of(self.kept)
        has_classes = self.split.by_class or len(set(classes)) > 1
        unjudged = self.thresholds.keep >= {*POOR}
        whole_images = not (self.scale or self.tile or self.frames)
        blocks = []
        if not (whole_images and unjudged and self.split.by_class):
            scale = f"scale: {self.scale}\n" if self.scale else ""
            keys = {name: self._pairs(name) for name in self.sizes}
            if self.frames and TRAIN in keys:
                keys[TRAIN] += f", frames: {min(self.frames, _USUAL_WINDOW)}"
            blocks.append(scale + self._data(keys))
        if whole_images and (has_classes or unjudged):
            depth = f", depth: {classes[0].count('/') + 1}" if "/" in classes[0] else ""
            keys = {
                name: f"images: {self._path(name)}{'' if self._has_shards(name) else depth}"
                for name in self.sizes
            }
            styles = "`metric` or `generative`, with folders as classes" if has_classes else "`generative`"
            blocks.append(f"# For {styles}:\n{self._data(keys)}")
        return "\n".join(blocks)

    def _data(self, keys: dict[str, str]) -> str:
        lines = ["data:"]
        for name, text in keys.items():
            lines += [f"  {name}: {{{text}}}"] if name == TRAIN else [f"  {name}:", f"    {name}: {{{text}}}"]
        return "\n".join(lines)

    def _pairs(self, name: str) -> str:
        if self._has_shards(name):
            return f"hr: {self._path(name)}"
        if self.scale:
            return f"hr: {self._path(f'{name}/hr')}, lr: {self._path(f'{name}/lr')}"
        # Training refuses images whose names make them look like LR ones.
        stems = [item.stem for item in self.kept if item.split == name]
        names = [stem.rpartition("/")[2] for stem in stems]
        copies = "duplicate" in self.thresholds.keep and len({ENDING.sub("", each) for each in names}) < len(
            names
        )
        suspect = copies or any(LR_FOLDER.search(stem) for stem in stems)
        return f"hr: {self._path(name)}" + (", find_lr: false" if suspect and not self.frames else "")

    def _has_shards(self, name: str) -> bool:
        return self.sharded and name == TRAIN

    def _path(self, name: str) -> str:
        path = str(self.out / name)
        return path if re.fullmatch(r"[\w/.+-]+", path) else json.dumps(path, ensure_ascii=False)
