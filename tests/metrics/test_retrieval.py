import math

import pytest
import torch
from pytorch_metric_learning.distances import LpDistance
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN
from sklearn.cluster import KMeans
from torch.overrides import TorchFunctionMode

from raysr.errors import InputError
from raysr.metrics import clustering, products, retrieval
from raysr.metrics.retrieval import retrieval_scores


def blobs(noise):
    """Classes of unequal size, some of one image."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.repeat_interleave(torch.arange(20), torch.arange(20) % 10 * 2 + 1)
    points = torch.randn(20, 16, generator=generator)[labels]
    return points + noise * torch.randn(points.shape, generator=generator), labels


def on_a_circle(*degrees):
    angles = torch.tensor(degrees, dtype=torch.float32).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


class LargestTensor(TorchFunctionMode):
    cells = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.cells = max(self.cells, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def test_scores_agree_with_pytorch_metric_learning():
    points, labels = blobs(noise=1.0)
    names = {
        "recall_at_1": "precision_at_1",
        "r_precision": "r_precision",
        "map_at_r": "mean_average_precision_at_r",
        "nmi": "NMI",
        "ami": "AMI",
    }
    calculator = AccuracyCalculator(
        include=tuple(names.values()),
        k="max_bin_count",
        knn_func=CustomKNN(LpDistance()),
        kmeans_func=lambda x, count: clustering.k_means(torch.nn.functional.normalize(x), count),
        device=torch.device("cpu"),
    )
    expected = calculator.get_accuracy(points, labels)
    found = retrieval_scores(points, labels, list(names))
    assert found == pytest.approx({ours: expected[theirs] for ours, theirs in names.items()}, abs=1e-6)
    assert 0.2 < found["map_at_r"] < found["r_precision"] < found["recall_at_1"] < 0.9


def test_recall_and_precision_at_k_by_hand():
    # Matches by rank: 0 -> 0,1,0,1; 10 -> 0,0,1,0; 25 -> 0,0,1,1; 45 -> 0,1,0,0; 100 -> 0,1,0,1.
    points, labels = on_a_circle(0, 10, 25, 45, 100), torch.tensor([7, 3, 7, 3, 7])
    expected = {"recall_at_1": 0, "recall_at_2": 0.6, "recall_at_8": 1, "precision_at_2": 0.3}
    assert retrieval_scores(points, labels, list(expected)) == pytest.approx(expected)


def test_a_query_is_left_out_by_its_index_and_not_by_its_rank():
    points, labels = on_a_circle(0, 0, 90, 90), torch.tensor([0, 1, 0, 1])
    assert retrieval_scores(points, labels, ["recall_at_1"]) == {"recall_at_1": 0}


def test_pairwise_f1_by_hand():
    # The clusters join 3 + 1 pairs, the classes 1 + 3, and 2 pairs are joined by both.
    scores = retrieval_scores(on_a_circle(0, 1, 2, 90, 91), torch.tensor([0, 0, 1, 1, 1]), ["f1"])
    assert scores == {"f1": 0.5}


def test_k_means_is_as_tight_as_scikit_learns():
    points, _ = blobs(noise=0.5)
    clusters = clustering.k_means(points, 20)
    spread = sum(
        float((part - part.mean(0)).square().sum()) for part in (points[clusters == c] for c in range(20))
    )
    assert spread < 1.1 * KMeans(20, n_init=3, random_state=0).fit(points.numpy()).inertia_


def test_chunks_bound_the_memory_and_leave_the_scores(monkeypatch):
    points, labels = blobs(noise=1.0)
    whole = retrieval_scores(points, labels)
    monkeypatch.setattr(retrieval, "_CHUNK_CELLS", 1000)
    monkeypatch.setattr(clustering, "_CHUNK_CELLS", 1000)
    with LargestTensor() as largest:
        assert retrieval_scores(points, labels) == pytest.approx(whole)
    assert largest.cells == points.numel()


def test_degenerate_embeddings_and_labels():
    labels = torch.tensor([0, 0, 1, 1])
    assert retrieval_scores(torch.ones(4, 2), labels)["nmi"] == 0
    assert all(map(math.isnan, retrieval_scores(torch.full((4, 2), math.nan), labels).values()))
    assert math.isnan(retrieval_scores(torch.eye(4).log(), labels)["recall_at_1"])
    with pytest.raises(InputError, match="no class has two images"):
        retrieval_scores(torch.eye(3), torch.arange(3))


@pytest.mark.parametrize("gallery_holds_queries", [False, True])
def test_queries_and_a_gallery_agree_with_pytorch_metric_learning(gallery_holds_queries):
    points, labels = blobs(noise=1.0)
    everyone = torch.arange(len(labels))
    queries, rest = everyone[everyone % 3 == 0], everyone[everyone % 3 > 0]
    gallery = torch.cat([queries, rest]) if gallery_holds_queries else rest
    names = {
        "recall_at_1": "precision_at_1",
        "r_precision": "r_precision",
        "map_at_r": "mean_average_precision_at_r",
        "map": "mean_average_precision",
        "nmi": "NMI",
    }
    calculator = AccuracyCalculator(
        include=tuple(names.values()),
        knn_func=CustomKNN(LpDistance()),
        kmeans_func=lambda x, count: clustering.k_means(torch.nn.functional.normalize(x), count),
        device=torch.device("cpu"),
    )
    expected = calculator.get_accuracy(
        points[queries], labels[queries], points[gallery], labels[gallery], gallery_holds_queries
    )
    found = retrieval_scores(points, labels, list(names), queries, gallery)
    assert found == pytest.approx({ours: expected[theirs] for ours, theirs in names.items()}, abs=1e-6)
    assert found["map_at_r"] + 0.05 < found["map"] < 0.9


def test_full_map_by_hand():
    # As above, the matches have the ranks (2, 4), (3), (3, 4), (2) and (2, 4).
    points, labels = on_a_circle(0, 10, 25, 45, 100), torch.tensor([7, 3, 7, 3, 7])
    expected = (1 / 2 + 1 / 3 + (1 / 3 + 2 / 4) / 2 + 1 / 2 + 1 / 2) / 5
    assert retrieval_scores(points, labels, ["map"]) == pytest.approx({"map": expected})


def test_the_nearest_in_a_large_gallery_are_those_of_a_plain_search():
    unit = torch.nn.functional.normalize(torch.randn(17_011, 8, generator=torch.Generator().manual_seed(0)))
    unit[-1] = unit[3]
    (found,) = retrieval.nearest_others(unit, torch.arange(50), 20)
    torch.testing.assert_close(found.cosines, (unit[:50] @ unit.T).fill_diagonal_(-2).topk(20).values)
    assert torch.equal(found.everything.gather(1, found.indices), found.cosines)
    assert found.indices[3, 0] == len(unit) - 1


@pytest.mark.parametrize("queries", [None, torch.arange(100, 1500)])
def test_the_shortcuts_for_many_clusters_change_no_score(monkeypatch, queries):
    generator, labels = torch.Generator().manual_seed(0), torch.arange(1500) // 5
    points = torch.randn(300, 16, generator=generator)[labels] + torch.randn(1500, 16, generator=generator)
    plain = retrieval_scores(points, labels, ["nmi", "f1", "map_at_r"], queries)
    monkeypatch.setattr(clustering, "_MANY_CLUSTERS", 10)
    monkeypatch.setattr(clustering, "_NEIGHBOURS", 12)
    assert retrieval_scores(points, labels, list(plain), queries) == pytest.approx(plain, abs=1e-6)


@pytest.mark.parametrize("block", [2048, 64])
def test_k_means_ends_where_scikit_learns_does_from_the_same_start(monkeypatch, block):
    monkeypatch.setattr(products, "_BLOCK", block)
    points = torch.randn(1500, 8, generator=torch.Generator().manual_seed(0))
    start, _ = clustering._spread_centres(points, 150, None)
    expected = KMeans(150, init=start.numpy(), n_init=1, tol=0).fit(points.numpy())
    assert expected.n_iter_ > 5
    assert clustering.k_means(points, 150).tolist() == expected.labels_.tolist()
