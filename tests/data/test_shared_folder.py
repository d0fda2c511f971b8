"""HR and LR files that share a folder."""

import json
import shutil

import pytest

from tests.safety.pictures import reading, save_noise

BICUBIC = ("eval", "bicubic", "--json", "--hr")


@pytest.mark.parametrize("scale", [2, 4])
def test_set5_as_it_is_published_gives_the_scores_of_its_two_folders(raysr_command, shared, tmp_path, scale):
    for each in (2, 4):
        (folder := tmp_path / f"Set5/image_SRF_{each}").mkdir(parents=True)
        for side, ending in (("hr", "HR"), ("lr", "LR"), ("hr", "SelfExSR")):
            for number, file in enumerate(sorted((shared / f"data/set5/x{each}/{side}").iterdir()), 1):
                shutil.copy(file, folder / f"img_{number:03d}_SRF_{each}_{ending}.png")
    apart = json.loads(raysr_command(*BICUBIC, shared / f"data/set5/x{scale}", "--scale", scale).out)
    folder = f"Set5/image_SRF_{scale}"
    for place in (["Set5"], [folder], [folder, "--lr", folder]):
        report = json.loads(raysr_command(*BICUBIC, *place, "--scale", scale).out)
        assert (report["psnr"], report["images"], report["protocol"]["lr"]) == (apart["psnr"], 5, "given")
    assert (
        f"{apart['psnr']:.2f}" in raysr_command("compare", "bicubic", "--scale", scale, "--set", folder).out
    )
    assert "made for the scale 3" in raysr_command(*BICUBIC, folder, "--scale", 3, status=2).err


def test_a_run_pairs_them_and_names_a_file_without_a_partner(raysr_command, tmp_path):
    for name in "abc":
        save_noise(tmp_path / f"set/{name}_GT.png", 48)
        save_noise(tmp_path / f"set/{name}_LRBI_x2.png", 24)
    assert "data: 3 samples" in raysr_command("check", reading(tmp_path, {"hr": "set"})).out
    (tmp_path / "set/b_LRBI_x2.png").unlink()
    save_noise(tmp_path / "set/stray.png", 48)
    said = raysr_command("check", reading(tmp_path, {"hr": "set"}), status=2).err
    assert "b_GT.png" in said and "stray.png" in said and "has no partner" in said
    assert "data: 2 samples" in raysr_command("check", reading(tmp_path, {"hr": "set", "skip_bad": True})).out
    assert "data: 6 samples" in raysr_command("check", reading(tmp_path, {"hr": "set", "find_lr": False})).out
