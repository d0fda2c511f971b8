"""The sets that `raysr data fetch` knows: where their publishers keep them, and what they must hash to.

DIV2K's sizes and SHA-256 sums are those that TensorFlow Datasets records for it. The benchmark archive's MD5
sum, and the folders inside all archives, are those that torchSR records.
"""

from typing import NamedTuple


class Archive(NamedTuple):
    """A zip or tar file to download."""

    url: str
    checksum: str
    """`algorithm:digits`."""
    size: int | None
    """In bytes, where that is known."""
    folders: tuple[str, ...]
    """Those inside the archive that are unpacked."""
    home: str = ""
    """The folder that they go into, below the destination."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class PublishedSet(NamedTuple):
    about: str
    archives: tuple[Archive, ...]


_DIV2K = {
    "train_HR": (3530603713, "9d0b9c463f6e35b6c62cc6a930ee2224f670b34c1df841a57670f9acf0f6c335"),
    "valid_HR": (448993893, "20dd31fd84d777bc1cf5d6b7654a3f569c0aec74458ae094122ad1d0489900fc"),
    "train_LR_bicubic/X2": (925390592, "a53a424317575838dadce4bcd97cf7b744d6855f43740ed5f0245af3cf4bd850"),
    "train_LR_bicubic/X3": (427847282, "ad5c8e5507e2765823d3c2c5bd0934842efcd487c5370604c224090898b3163a"),
    "train_LR_bicubic/X4": (246914039, "f006b837f4eb52b82909aa01478e6d6d199eefce932179491d0c9dbb706dde3a"),
    "valid_LR_bicubic/X2": (117763600, "60eed9875c697df51204aa579e2a699e1d5215095788a097ff54dd17e2664d57"),
    "valid_LR_bicubic/X3": (54513392, "04b9a2ed3b4a0715d3924d3ae8514830c3328fac8d30512ce716d6f419e052a3"),
    "valid_LR_bicubic/X4": (31505881, "a50a5d1c4b88de4e8d300d8fb2b904c52fe93b2b298a4899697760d7cbb6d553"),
}


def _div2k(about: str, *kinds: str) -> PublishedSet:
    archives = []
    for part in (f"{split}_{kind}" for kind in kinds for split in ("train", "valid")):
        size, sha256 = _DIV2K[part]
        url = f"https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_{part.replace('/', '_')}.zip"
        archives.append(Archive(url, f"sha256:{sha256}", size, (f"DIV2K_{part}",), home="DIV2K"))
    gigabytes = sum(archive.size or 0 for archive in archives) / 1e9
    return PublishedSet(f"{about} ({gigabytes:.1f} GB)", tuple(archives))


SETS = {
    "div2k": _div2k("DIV2K's 800 training and 100 validation images, from ETH Zurich", "HR"),
    **{
        f"div2k-x{scale}": _div2k(f"div2k and its bicubic x{scale} LR images", "HR", f"LR_bicubic/X{scale}")
        for scale in (2, 3, 4)
    },
    "benchmarks": PublishedSet(
        "Set5, Set14, B100 and Urban100 with x2, x3 and x4 LR images, from EDSR's authors (0.25 GB)",
        (
            Archive(
                "https://cv.snu.ac.kr/research/EDSR/benchmark.tar",
                "md5:4ace41d33c2384b97e6b320cd0afd6ba",
                None,
                tuple(f"benchmark/{name}" for name in ("Set5", "Set14", "B100", "Urban100")),
            ),
        ),
    ),
}
