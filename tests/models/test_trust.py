"""`--trust` is asked for all that loading a model imports, and for nothing else."""

import sys

import pytest
from torch import nn

from raysr.errors import InputError
from raysr.models.load import load_model
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights
from tests.networks.small import small_network

STRANGER = "unknown_module:Thing"
NETWORK = {"scale": 2, "channels": 3, "network": {"type": STRANGER}}


def graph(section, **networks):
    injectors = [{"step": "a", "name": "b", "section": {"in": "lr", "out": "sr", **section}}]
    chain = {"key": "sr", "step": 1, "seed": 0, "injectors": injectors}
    return {"style": "graph", "scale": 2, "channels": 3, "graph": chain, "networks": networks}


def test_labels_and_the_classes_of_scores_need_no_trust(tmp_path):
    network, description = small_network("compact")
    description |= {"class_names": ["animal:dog"], "facts": {"extractor": {"type": STRANGER}}}
    (tmp_path / "a.safetensors").write_bytes(encode_weights(network.state_dict(), ModelCard(**description)))
    assert load_model(tmp_path / "a.safetensors").scale == 2


@pytest.mark.parametrize(
    "description",
    [
        {"style": "sr", **NETWORK},
        {"style": "burst", "frames": 2, **NETWORK},
        {"style": "generative", "noise_size": 2, "class_names": [], **NETWORK},
        {
            "style": "metric",
            "input": {"size": 8},
            "trunk": {"type": STRANGER},
            "embedder": {"type": "identity"},
        },
        {
            "style": "metric",
            "input": {"size": 8},
            "trunk": {"type": "conv", "num_in_ch": 1},
            "embedder": {"type": STRANGER},
        },
        graph({"type": STRANGER}),
        graph({"type": "foreach", "subtype": {"type": STRANGER}}),
        graph({"type": "generator", "generator": "g"}, g={"type": STRANGER}),
    ],
    ids=range(8),
)
def test_nothing_untrusted_is_imported(tmp_path, monkeypatch, description):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    (tmp_path / "unknown_module.py").write_text("raise RuntimeError('it ran')")
    (tmp_path / "a.safetensors").write_bytes(
        encode_weights(nn.PReLU().state_dict(), ModelCard(**description))
    )
    with pytest.raises(InputError, match=f"add --trust {STRANGER}$"):
        load_model(tmp_path / "a.safetensors", trust=["unknown_module:Other"])
    with pytest.raises(InputError, match="it ran"):
        load_model(tmp_path / "a.safetensors", trust=[STRANGER])
