"""The option files for video."""

import re
import shlex
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import raysr
from raysr.errors import InputError
from tests.importers.files import write_options


def unpacked(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return {file.stem.removeprefix("train_"): file for file in folder.rglob("*.yml")}


@pytest.fixture(scope="session")
def published(shared, tmp_path_factory):
    return unpacked(shared / "reference/video/option_files.tar.gz", tmp_path_factory.mktemp("video"))


def changed(file, folder, *changes):
    base = yaml.safe_load(file.read_text())
    return write_options(folder, *changes, base=base)


def groups(config):
    found = config.optimizers.generator.parameter_groups.values()
    return [group.model_dump(exclude_defaults=True) for group in found]


def test_the_files_for_basicvsr_and_edvr_convert_and_the_others_are_refused_by_name(published):
    converted = []
    for name, file in published.items():
        lacking = {"IconVSR": "IconVSR", "BasicVSRPP": "BasicVSRPlusPlus"}.get(name.partition("_")[0])
        if lacking:
            with pytest.raises(InputError, match=f"there is no generator '{lacking}'"):
                raysr.load(file)
        else:
            converted.append(raysr.load(file).config.generator.type)
    assert sorted(converted) == ["basicvsr"] * 4 + ["edvr"] * 5


def test_basicvsr_keeps_its_flows_rate_and_frozen_steps_and_its_clips(published):
    reds, vimeo = (raysr.load(published[f"BasicVSR_{name}"]).config for name in ("REDS", "Vimeo90K_BIx4"))
    assert groups(reds) == [
        {"match": ["*spynet*", "*edvr*"], "after": 5000},
        {"match": "*spynet*", "lr_factor": 0.125},
    ]
    assert (reds.data.train.frames, list(reds.data.train.exclude)) == (15, ["000", "011", "015", "020"])
    assert (vimeo.data.train.frames, vimeo.data.train.mirror) == (7, True)
    assert reds.generator.arguments["spynet_path"].endswith("spynet_sintel_final-3d2a1287.pth")


def test_edvr_trains_its_fusion_first_and_sums_its_loss_over_one_frame(published, tmp_path):
    config = raysr.load(changed(published["EDVR_M_x4_SR_REDS"], tmp_path, "train.dcn_lr_mul=0.25")).config
    assert groups(config) == [{"exclude": "*fusion*", "after": 50000}, {"match": "*dcn*", "lr_factor": 0.25}]
    assert config.losses["pixel"].weight == 4 * 3 * 256**2
    assert config.data.val["REDS4"].padding == "reflection_circle"


def test_a_recurrent_networks_summed_loss_counts_every_frame(published, tmp_path):
    file = changed(published["BasicVSR_Vimeo90K_BIx4"], tmp_path, "train.pixel_opt.reduction=sum")
    assert raysr.load(file).config.losses["pixel"].weight == 4 * 14 * 3 * 256**2


def test_the_gans_rate_for_the_flow_counts_only_with_fix_flow(published, tmp_path):
    file = published["VideoRecurrentGANModel_REDS"]
    assert groups(raysr.load(file).config) == []
    config = raysr.load(changed(file, tmp_path, "train.fix_flow=9", "train.lr_flow=0.00005")).config
    assert groups(config)[1] == {"match": "*spynet*", "lr_factor": 0.5} and config.discriminator


@pytest.mark.parametrize(
    "change",
    [
        "network_g.center_frame_idx=1",
        "datasets.train.dataroot_flow=flows",
    ],
)
def test_what_cannot_be_carried_over_is_refused(published, tmp_path, change):
    with pytest.raises(InputError, match=change.partition("=")[0]):
        raysr.load(changed(published["EDVR_M_x4_SR_REDS"], tmp_path, change))


def test_reds_in_lmdb_gives_the_samples_of_its_folders(published, tmp_path, command):
    lmdb = pytest.importorskip("lmdb")
    write_reds()
    for side, size in {"hr": 32, "lr": 8}.items():
        files = {f"{file.parent.name}/{file.stem}": file for file in sorted(Path(side).glob("*/*.png"))}
        with lmdb.open(f"{side}.lmdb", map_size=2**24) as database, database.begin(write=True) as batch:
            for key, file in files.items():
                batch.put(key.encode(), file.read_bytes())
        Path(f"{side}.lmdb/meta_info.txt").write_text(
            "".join(f"{key}.png ({size},{size},3) 1\n" for key in files)
        )
    for backend, ending in {"disk": "", "lmdb": ".lmdb"}.items():
        keys = {"dataroot_gt": f"hr{ending}", "dataroot_lq": f"lr{ending}", "io_backend.type": backend}
        keys |= {"meta_info_file": "all.txt", "gt_size": 16}
        changes = [f"datasets.train.{key}={value}" for key, value in keys.items()]
        options = changed(published["EDVR_M_x4_SR_REDS"], tmp_path, *changes, "datasets.val=null")
        command("preview", options, "-o", f"{backend}.png")
    assert np.array_equal(Image.open("disk.png"), Image.open("lmdb.png"))


def test_reduxs_video_templates_convert_once_their_network_is_known(shared, tmp_path):
    templates = unpacked(shared / "reference/community/option_files.tar.gz", tmp_path / "all")
    of_video = [file for file in templates.values() if "pairedvideodataset" in file.read_text()]
    assert len(of_video) == 16
    for file in of_video:
        config = raysr.load(changed(file, tmp_path, "network_g.type=lightvsr", "val.val_enabled=true")).config
        assert config.data.train.frames == 5
        assert (config.data.train.degradation is not None) == ("_OTF_" in file.name)
        assert [each.skip_ends for each in config.data.val.values()] == [2]


def write_reds(clips=("000", "001", "011", "015", "020")):
    random = np.random.default_rng(0)
    for clip in clips:
        scene = Image.fromarray(random.integers(0, 255, (8, 12, 3), np.uint8)).resize((48, 32))
        for frame in range(5):
            image = scene.crop((frame, 0, frame + 32, 32))
            for side, size in {"hr": 32, "lr": 8}.items():
                Path(side, clip).mkdir(parents=True, exist_ok=True)
                image.resize((size, size)).save(f"{side}/{clip}/{frame:08}.png")
    Path("all.txt").write_text("".join(f"{clip} 5 (32,32,3)\n" for clip in clips))
    Path("held.txt").write_text("000 5 (32,32,3)\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "network", "changes", "trained"),
    [
        ("BasicVSR_REDS", "basicvsr", ["network_g={type: BasicVSR, num_feat: 8, num_block: 1}"], "spynet."),
        ("EDVR_M_x4_SR_REDS", "edvr", ["network_g.num_feat=8", "network_g.deformable_groups=2"], "fusion."),
    ],
)
def test_a_file_trains_only_what_basicsr_would_and_its_test_file_gives_the_same_score(
    shared, published, command, tmp_path, file, network, changes, trained
):
    write_reds()
    start = shared / f"reference/video/{network}.pth"
    if network == "edvr":
        changes = [*changes, "network_g.num_extract_block=1", "network_g.num_reconstruct_block=1"]
    for name, listed in {"train": "all.txt", "val": "held.txt"}.items():
        keys = {"dataroot_gt": "hr", "dataroot_lq": "lr", "meta_info_file": listed, "num_frame": 5}
        changes = [*changes, *(f"datasets.{name}.{key}={value}" for key, value in keys.items())]
    changes += ["name=run", "num_gpu=0", "datasets.train.gt_size=32", "datasets.train.batch_size_per_gpu=1"]
    changes += [f"path.pretrain_network_g={start}", "train.total_iter=2", "train.ema_decay=0"]
    options = changed(published[file], tmp_path, *changes)
    command("train", "--local", options, "tracking=false")
    before = torch.load(start)["params"]
    after = raysr.load_model("runs/run").state_dict()
    moved = {key for key in before if not torch.equal(before[key].float(), after[key])}
    assert moved == {key for key in before if key.startswith(trained) == (network == "edvr")}

    scored = command("eval", "runs/run").out
    command("export", "runs/run", "trained.pth")
    options = changed(
        options, tmp_path, "train=null", "datasets.train=null", "path.pretrain_network_g=trained.pth"
    )
    compared = command(*shlex.split(command("convert", options).out.replace("\\\n", ""))[1:]).out
    psnr = raysr.open_run("runs/run").trials[0].last["psnr"]
    for printed in (scored, compared):
        assert any(abs(float(each) - psnr) < 0.0051 for each in re.findall(r"\d+\.\d+", printed))
