"""Data as BasicSR's and Real-ESRGAN's scripts leave it: templates, lists, several folders and LMDB."""

import multiprocessing
import pickle
import sys

import cv2
import numpy as np
import pytest
import torch
import yaml

import raysr
from raysr.data.images.cache import list_cache
from raysr.data.images.meta_info import read_meta_info
from raysr.data.pairs.config import PairsConfig, TrainPairsConfig
from raysr.data.pairs.datasets import TrainPairs, ValPairs
from raysr.errors import InputError


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def flat(write):
    """Writes an HR image, its LR partner or both, all of one grey level that tells them from others."""

    def save(level, hr=None, lr=None):
        for name, side in ((hr, 8), (lr, 4)):
            if name:
                write(name, np.full((side, side), level, np.uint8))

    return save


@pytest.fixture
def lmdb():
    return pytest.importorskip("lmdb")


@pytest.fixture
def write_database(tmp_path, lmdb):
    """OpenCV's PNGs under the bare names, and a line for each in meta_info.txt, as BasicSR stores them."""

    def save(name, images):
        with lmdb.open(str(tmp_path / name), map_size=2**24) as database, database.begin(write=True) as batch:
            for key, rgb in images.items():
                batch.put(key.encode(), cv2.imencode(".png", rgb[..., ::-1])[1].tobytes())
        lines = (f"{key}.png ({','.join(map(str, rgb.shape))}) 1\n" for key, rgb in images.items())
        (tmp_path / name / "meta_info.txt").write_text("".join(lines))

    return save


def val(**keys):
    return ValPairs(PairsConfig(**keys), scale=2)


def train(**keys):
    return TrainPairs(TrainPairsConfig(patch=8, **keys), scale=2)


def levels(**keys):
    return [
        (name, round(hr.max().item() * 255), round(lr.max().item() * 255)) for name, lr, hr in val(**keys)
    ]


def same_batches(one, other):
    first, second = one.batch(range(40)), other.batch(range(40))
    return all(torch.equal(first[key], second[key]) for key in ("lr", "hr"))


def test_a_template_names_the_partner_and_nothing_else_does(flat):
    flat(1, "hr/a.png", "lr/small-a_d.bmp")
    flat(2, "hr/sub/b.png", "lr/sub/small-b_d.png")
    assert levels(hr="hr", lr="lr", lr_names="small-{}_d") == [("a", 1, 1), ("sub/b", 2, 2)]
    flat(3, "hr/c.png", "lr/cx2.png")
    with pytest.raises(InputError, match=r"c.png: has no LR partner named small-c_d\.\*\n"):
        val(hr="hr", lr="lr", lr_names="small-{}_d")


def test_folders_pair_off_in_order_although_their_names_repeat(flat):
    flat(1, "one/hr/a.png", "one/lr/a.png")
    flat(2, "two/hr/a.png", "two/lr/ax2.png")
    flat(3, "two/hr/b.png", "two/lr/bx2.png")
    found = levels(hr=["two/hr", "one/hr"], lr=["two/lr", "one/lr"])
    assert found == [("1/a", 2, 2), ("1/b", 3, 3), ("2/a", 1, 1)]


def test_unequal_numbers_of_folders_pair_by_name_unless_that_is_ambiguous(flat):
    flat(1, "hr1/a.png", "lr/a.png")
    flat(2, "hr2/b.png", "lr/b.png")
    assert levels(hr=["hr1", "hr2"], lr="lr") == [("a", 1, 1), ("b", 2, 2)]
    flat(3, "hr2/a.png", "lr2/a.bmp")
    with pytest.raises(InputError, match=r"hr2/a.png: has the same LR partner as .*hr1/a.png"):
        val(hr=["hr1", "hr2"], lr="lr")
    with pytest.raises(InputError, match=r"hr1/a.png: has several LR partners: .*lr/a.png, .*lr2/a.bmp"):
        val(hr="hr1", lr=["lr", "lr2"])


def test_several_folders_train_as_one_would_and_share_their_cache_entries(write):
    for name, folder in zip("abc", ("one", "two", "two"), strict=True):
        write(f"all/{name}.png", write(f"{folder}/{name}.png"))
    both = train(hr=["one", "two"])
    entries = list_cache()
    train(hr="two")
    assert list_cache() == entries
    assert same_batches(both, train(hr="all"))
    assert same_batches(both, pickle.loads(pickle.dumps(both)))


def test_faults_of_a_later_folder_name_the_right_file(tmp_path, flat):
    flat(1, "one/a.png")
    flat(2, "two/c.png")
    (tmp_path / "two/b.png").touch()
    with pytest.raises(InputError, match=r"two/b\.png: is empty"):
        val(hr=["one", "two"])
    assert levels(hr=["one", "two"], skip_bad=True) == [("a", 1, 1), ("c", 2, 2)]
    with pytest.raises(InputError, match="three does not exist"):
        val(hr=["one", "three"])


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("0001_s001.png (480,480,3)", ("0001_s001.png", None)),
        ("baboon.png (120, 125, 3) 1", ("baboon.png", None)),
        ("DF2K_HR/0001.PNG", ("DF2K_HR/0001.PNG", None)),
        (r".\my photos\a, b (1).v2.jpeg", ("my photos/a, b (1).v2.jpeg", None)),
        ("gt/1.png, lq/1x4.png", ("gt/1.png", "lq/1x4.png")),
        ("gt/1.png,lq/1.jpg (8,8,3)", ("gt/1.png", "lq/1.jpg")),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_forms_of_a_line(tmp_path, line, names, encoding):
    (tmp_path / "list.txt").write_bytes(f"\r\n{line} \r\n\r\n".encode(encoding))
    assert read_meta_info(tmp_path / "list.txt") == [(2, *names)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png\n000 100 (720,1280,3)", "list.txt:2: cannot read '000 100"),
        (b"gt/a.png lq/a.png", "list.txt:1: cannot read"),
        (b"a.png, b.png, c.png", "list.txt:1: cannot read"),
        (b"a.png,", "list.txt:1: cannot read"),
        (b"a.png\ncaf\xe9.png", "list.txt:2: not UTF-8"),
        (b"\n", "is empty"),
        (b"a.png\na.png, b.png", "list.txt:2 names an LR image too, but `lr` is not set"),
        (None, "cannot read .*list.txt: No such file"),
    ],
)
def test_a_bad_list_is_refused_at_its_line(tmp_path, flat, content, message):
    flat(1, "hr/a.png")
    if content is not None:
        (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"^list: .*{message}"):
        val(hr="hr", list="list.txt")


def test_a_list_chooses_the_images_and_the_others_are_not_read(tmp_path, flat):
    flat(1, "hr/a.png", "lr/ax2.png")
    flat(2, "hr/sub/b.png", "lr/bx2.png")  # where BasicSR looks
    flat(3, "hr/sub/c.png", "lr/sub/cx2.png")
    flat(4, "hr/unlisted.png", "lr/orphan.png")
    (tmp_path / "hr/broken.png").touch()
    (tmp_path / "list.txt").write_text("sub/b.png (8,8,3)\na.png (8,8,3)\nsub/c.png (8,8,3)\n")
    expected = [("sub/b", 2, 2), ("a", 1, 1), ("sub/c", 3, 3)]
    assert levels(hr="hr", lr="lr", lr_names="{}x2", list="list.txt") == expected
    assert [entry.images for entry in list_cache()] == [3, 3]
    assert levels(hr="hr", list="list.txt") == expected


def test_two_lists_of_one_folder_keep_their_own_cache_entries_and_follow_edits(tmp_path, flat):
    for level, name in enumerate("abc"):
        flat(level, f"hr/{name}.png")
        (tmp_path / f"{name}.txt").write_text(f"{name}.png")
        val(hr="hr", list=f"{name}.txt")
    assert len(list_cache()) == 6
    (tmp_path / "a.txt").write_text("c.png\nb.png\nc.png")
    assert [level for _, level, _ in levels(hr="hr", list="a.txt")] == [2, 1, 2]


def test_lines_of_pairs_under_one_root(tmp_path, flat, caplog):
    flat(1, "root/gt/a.png", "root/lq/z.png")
    flat(2, "root/gt/z.png", "root/lq/a.png")
    (tmp_path / "list.txt").write_text("gt/a.png, lq/z.png\ngt/z.png, lq/a.png\n")
    assert levels(hr="root", lr="root", list="list.txt") == [("gt/a", 1, 1), ("gt/z", 2, 2)]
    assert not caplog.text
    val(hr="root", lr="root", list="list.txt", lr_names="{}x2")
    assert "`lr_names` is not used" in caplog.text


def test_listed_names_may_leave_the_folder_but_the_names_of_outputs_do_not(tmp_path, flat):
    flat(1, "hr/a.png")
    flat(2, "beside/b.png")
    flat(3, "far/c.png")
    (tmp_path / "list.txt").write_text(f"../beside/b.png\n{tmp_path}/far/c.png\n")
    assert levels(hr="hr", list="list.txt") == [("beside/b", 2, 2), (f"{tmp_path}/far/c"[1:], 3, 3)]


def test_a_list_takes_its_names_from_each_folder_that_has_them(tmp_path, flat):
    flat(1, "hr1/a.png", "lr1/a.png")
    flat(2, "hr2/a.png", "lr2/a.png")
    flat(3, "hr2/b.png", "lr2/b.png")
    flat(4, "hr3/c.png", "lr3/c.png")
    (tmp_path / "list.txt").write_text("a.png\nb.png, b.png")
    found = levels(hr=["hr1", "hr2", "hr3"], lr=["lr1", "lr2", "lr3"], list="list.txt")
    assert found == [("1/a", 1, 1), ("2/a", 2, 2), ("2/b", 3, 3)]


def test_listed_files_that_are_missing_are_reported_with_their_lines(tmp_path, flat):
    flat(1, "hr/a.png", "lr/a.png")
    flat(2, "hr/b.png")
    (tmp_path / "list.txt").write_text("a.png\ngone.png\nb.png, lost.png\n")
    with pytest.raises(InputError, match="2 files") as raised:
        val(hr="hr", lr="lr", list="list.txt")
    assert f"hr/gone.png: does not exist, but {tmp_path}/list.txt:2 names it" in str(raised.value)
    assert "hr/b.png: has no LR partner lost.png, which line 3" in str(raised.value)
    assert levels(hr="hr", lr="lr", list="list.txt", skip_bad=True) == [("a", 1, 1)]
    (tmp_path / "list.txt").write_text("gone.png")
    for lr in ("lr", None):
        with pytest.raises(InputError, match="leaves no image"):
            val(hr="hr", lr=lr, list="list.txt", skip_bad=True)


@pytest.mark.parametrize("cache_gb", ["50", "0"])
def test_databases_train_as_their_folders_do(write, write_database, monkeypatch, cache_gb):
    monkeypatch.setenv("RAYSR_CACHE_GB", cache_gb)
    keys = ["0002_s001", "0001.v2", "clip/0003"]
    write_database("hr.lmdb", {key: write(f"hr/{key}.png", (16, 20)) for key in keys})
    write_database("lr.lmdb", {key: write(f"lr/{key}x2.png", (8, 10)) for key in keys})
    folders = train(hr="hr", lr="lr")
    assert same_batches(folders, train(hr="hr.lmdb", lr="lr.lmdb/", lr_names="{}x2"))
    assert same_batches(folders, pickle.loads(pickle.dumps(train(hr="hr.lmdb", lr="lr"))))
    assert same_batches(train(hr="hr"), train(hr="hr.lmdb"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_uncached_database_is_read_in_a_forked_loader(write, write_database, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE_GB", "0")
    write_database("hr.lmdb", {"a": write("hr/a.png")})
    pairs = val(hr="hr.lmdb")
    pixels = pairs[0].hr.numpy()
    loader = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(pairs[0].hr.numpy(), pixels))
    )
    loader.start()
    loader.join()
    assert loader.exitcode == 0


def test_a_database_keeps_16_bits_is_not_written_to_and_is_read_again_when_it_changes(
    tmp_path, write_database
):
    deep = np.random.default_rng(0).integers(0, 65536, (2, 8, 8, 3), dtype=np.uint16)
    for image in deep:
        write_database("hr.lmdb", {"a": image})
        (tmp_path / "hr.lmdb/lock.mdb").unlink()
        assert np.array_equal(val(hr="hr.lmdb")[0].hr.permute(1, 2, 0), image / np.float32(65535))
        assert not (tmp_path / "hr.lmdb/lock.mdb").exists()


def test_a_remote_database_and_list_join_a_local_folder(tmp_path, flat, write_database):
    write_database("hr.lmdb", {key: np.full((8, 8, 3), 9, np.uint8) for key in "ab"})
    flat(1, "hr/c.png")
    (tmp_path / "list.txt").write_text("b.png\nc.png")
    found = levels(hr=[(tmp_path / "hr.lmdb").as_uri(), "hr"], list=(tmp_path / "list.txt").as_uri())
    assert found == [("b", 9, 9), ("c", 1, 1)]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("meta_info.txt", lambda old: old + b"gone.png (8,8,3) 1", "gone.png: is in meta_info.txt, but"),
        ("meta_info.txt", None, "lacks meta_info.txt"),
        ("data.mdb", None, "lacks data.mdb"),
        ("data.mdb", lambda old: old[: len(old) // 2], "Copy"),
        ("data.mdb", lambda old: b"not a database" * 1000, "cannot read the database"),
        ("data.mdb", lambda old: old.replace(b"\x89PNG", b"none"), "a.png: is not a readable"),
    ],
)
def test_a_damaged_database_is_explained(tmp_path, write, write_database, name, damage, message):
    write_database("hr.lmdb", {"a": write("a.png", (200, 200))})
    file = tmp_path / "hr.lmdb" / name
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(InputError, match=message):
        val(hr="hr.lmdb")


def test_a_database_needs_the_extra_and_its_ending(write, write_database, monkeypatch):
    for name in ("hr.lmdb", "hr_db"):
        write_database(name, {"a": write("a.png")})
    with pytest.raises(InputError, match=r"end its name in \.lmdb"):
        val(hr="hr_db")
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(InputError, match=r"raysr\[lmdb\]"):
        val(hr="hr.lmdb")


def load(folder, **keys):
    experiment = {
        "data": {"train": {"hr": "hr"} | keys},
        "generator": {"type": "compact"},
        "losses": {"pixel": {"type": "l1"}},
        "train": {"steps": 1},
    }
    (folder / "x.yml").write_text(yaml.safe_dump(experiment))
    return raysr.load("x.yml")


def test_every_path_of_the_keys_is_resolved(tmp_path):
    values = load(tmp_path, hr=["a", 2020, "builtin:photos/train"], lr="b", list="c.txt").values["data"][
        "train"
    ]
    assert values["hr"] == [f"{tmp_path}/a", f"{tmp_path}/2020", "builtin:photos/train"]
    assert (values["lr"], values["list"]) == (f"{tmp_path}/b", f"{tmp_path}/c.txt")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hr": []}, "hr: the list is empty"),
        ({"hr": ["a", ""]}, "hr: the path is empty"),
        ({"lr": [["a"]]}, r"lr: expected a folder or a list of folders, not \['a'\]"),
        ({"lr_names": "{}x4"}, "lr_names: names the files of `lr`, which is not set"),
        ({"lr": "lr", "lr_names": {}}, "lr_names: expected .* in quotes"),
        ({"lr": "lr", "lr_names": "x4"}, "lr_names: expected .* one {}"),
        ({"lr": "lr", "lr_names": "{name}x4"}, "lr_names: expected .* one {}"),
        ({"lr": "lr", "lr_names": "{}x4.png"}, "lr_names: leave out the extension, as in '{}x4'"),
    ],
)
def test_wrong_keys_get_one_message_with_their_line(tmp_path, keys, message):
    with pytest.raises(InputError, match=rf"^x.yml:\d+: data.train.{message}[^\n]*$"):
        load(tmp_path, **keys)
