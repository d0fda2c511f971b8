import hashlib
import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

from raysr.data.classes import open_classes
from raysr.errors import InputError
from raysr.styles.generative.cifar import open_cifar10


def test_first_level_folders_are_classes_in_the_order_of_their_names(tmp_path, write):
    written = [write(name) for name in ("cat/deep/1.png", "cat/2.png", "ant/3.png")]
    images = open_classes(tmp_path, channels=3)
    assert (images.class_names, images.labels.tolist()) == (["ant", "cat"], [0, 1, 1])
    assert images.names == ["ant/3.png", "cat/2.png", "cat/deep/1.png"]
    np.testing.assert_array_equal(list(images), written[::-1])
    assert open_classes(tmp_path / "ant", channels=3).labels.tolist() == [0]


def test_an_image_beside_the_classes_does_not_shift_their_range(tmp_path, write):
    for name in ("a/1.png", "b/1.png", "c/1.png", "cover.png"):
        write(name)
    with pytest.raises(InputError, match=r"lie beside them, such as cover\.png"):
        open_classes(tmp_path, channels=3, classes=(2, 3))
    (tmp_path / "cover.png").write_bytes(b"")
    assert open_classes(tmp_path, channels=3, classes=(2, 3), skip_bad=True).class_names == ["b", "c"]


def test_a_class_of_only_bad_files_is_left_out(tmp_path, write):
    write("b/1.png")
    (tmp_path / "a").mkdir()
    (tmp_path / "a/empty.png").touch()
    with pytest.raises(InputError, match=r"empty\.png: is empty"):
        open_classes(tmp_path, channels=3)
    assert open_classes(tmp_path, channels=3, skip_bad=True).class_names == ["b"]


def test_the_digits_split_by_class_and_hash_as_files_do(tmp_path, write):
    everything, low, high = (
        open_classes(f"builtin:digits{part}", channels=1) for part in ("", "/train", "/val")
    )
    assert (len(everything), len(low), len(high)) == (1797, 901, 896)
    assert (low.class_names, high.class_names, high.labels.max()) == (list("01234"), list("56789"), 4)
    assert everything[0][0, :, 0].tolist() == [0, 0, 80, 207, 143, 16, 0, 0]  # 0 0 5 13 9 1 0 0 of 16
    write("zero.png", everything[0][..., 0])
    assert open_classes(tmp_path, channels=1).digests == everything.digests[:1]
    with pytest.raises(InputError, match="Did you mean 'builtin:digits'"):
        open_classes("builtin:digit", channels=1)


@pytest.mark.slow
def test_cifar10_is_read_from_torchvision_s_files_and_a_changed_file_is_refused(tmp_path, monkeypatch):
    from torchvision.datasets import CIFAR10

    def store(name, content):
        (tmp_path / CIFAR10.base_folder).mkdir(exist_ok=True)
        (tmp_path / CIFAR10.base_folder / name).write_bytes(pickle.dumps(content))
        return hashlib.md5(pickle.dumps(content)).hexdigest()

    planes = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)
    checksum = store("batch", {"data": planes.reshape(3, -1), "labels": [1, 0, 1]})
    monkeypatch.setattr(CIFAR10, "train_list", [["batch", checksum]])
    monkeypatch.setattr(CIFAR10, "test_list", [])
    monkeypatch.setitem(CIFAR10.meta, "md5", store("batches.meta", {"label_names": ["airplane", "bird"]}))
    images = open_cifar10(str(tmp_path), download=False)
    assert (images.class_names, images.labels.tolist()) == (["airplane", "bird"], [1, 0, 1])
    np.testing.assert_array_equal(images[2], planes[2].transpose(1, 2, 0))
    assert open_cifar10(str(tmp_path), download=False, channels=1)[0].shape == (32, 32, 1)
    store("batch", {})
    with pytest.raises(InputError, match="root: cannot get CIFAR-10"):
        open_cifar10(str(tmp_path), download=False)


def layout(root, *folders):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        Image.new("L", (4, 4), number).save(root / folder / "0.png")
    return root


@pytest.mark.parametrize(
    "folders",
    [("query/a", "query/b", "gallery/a"), ("train/a", "train/b", "Test/c"), ("train", "val")],
)
def test_splits_are_not_taken_for_classes(tmp_path, folders):
    with pytest.raises(InputError, match=f"splits of a data set.*such as {tmp_path}/"):
        open_classes(layout(tmp_path, *folders), channels=1)
    with pytest.raises(InputError, match="splits of a data set"):
        open_classes(tmp_path, channels=1, labels_matter=False)
    assert len(open_classes(tmp_path, channels=1, depth=1).class_names) == 2


@pytest.mark.parametrize(
    ("folders", "refused"),
    [
        (("greek/alpha", "greek/beta", "latin/a"), True),
        (("bus", "train", "car"), False),
        (("anna/images", "ben/images"), False),
    ],
)
def test_classes_that_hold_only_folders_are_refused(tmp_path, folders, refused):
    with pytest.raises(InputError, match="hold only further folders") if refused else nullcontext():
        open_classes(layout(tmp_path, *folders), channels=1)
