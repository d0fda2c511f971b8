import numpy as np
import pytest
import torch

from raysr.cli import main
from raysr.data.images.codec import read_image
from raysr.networks.generators.resnet import ResNetGenerator
from raysr.styles.generative.generation import normal_noise
from tests.harness import experiment_from, train
from tests.styles.generative.parts import TINY


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(experiment_from(tmp_path_factory.mktemp("run"), TINY, "train.steps=2"))


def sample(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["sample", *map(str, arguments)])
    return ended.value.code


def test_a_folder_gets_the_moving_average_s_images_by_class(trained, tmp_path):
    assert sample(trained.folder, tmp_path, "--count", 55, "--seed", 3) == 0
    assert {folder.name: len(list(folder.iterdir())) for folder in tmp_path.iterdir()} == {
        "dark": 19,
        "grey": 18,
        "light": 18,
    }
    generator = ResNetGenerator(3, image_size=8, noise_size=4, num_out_ch=1, num_classes=3).eval()
    generator.load_state_dict(trained.checkpoint()["components"]["averages"]["generator"])
    expected = generator(normal_noise(3, range(52, 53), "sample", 4), torch.tensor([1])).detach()
    written = read_image(tmp_path / "grey/seed3-00052.png", 1)[..., 0]
    np.testing.assert_allclose(written, (expected[0, 0] + 1) * 127.5, atol=0.501)


def test_a_grid_has_a_column_for_each_class_and_repeats_with_its_seed(trained, tmp_path):
    for name, options in {"a": [], "b": [], "seed": ["--seed", 1], "class": ["--class", "dark"]}.items():
        assert sample(trained.folder, tmp_path / f"{name}.png", "--count", 9, *options) == 0
    first, again, reseeded, dark = (
        read_image(tmp_path / f"{name}.png") for name in ("a", "b", "seed", "class")
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, reseeded)
    assert np.array_equal(first[:, :36], dark[:, :36])
    assert not np.array_equal(first[:, 36:], dark[:, 36:])


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("a.png", ["--class", "ligth"], "Did you mean 'light'"),
        ("a.jpg", [], "must be a .png file"),
        ("a.png", ["--count", 5000], "Name a folder"),
    ],
)
def test_bad_arguments_exit_2_and_write_nothing(trained, tmp_path, capsys, out, options, message):
    assert sample(trained.folder, tmp_path / out, *options) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
