import numpy as np
import pytest
import torch
from ogb.graphproppred import Evaluator as GraphEvaluator
from ogb.linkproppred import Evaluator as LinkEvaluator
from ogb.nodeproppred import Evaluator as NodeEvaluator

from deepergnn.data.targets import UNSEEN, Target
from deepergnn.errors import InputError
from deepergnn.tasks.metrics import Labelled, Ranked, check_metric


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize(("name", "metric"), [("ogbg-moltox21", "rocauc"), ("ogbg-molmuv", "ap")])
def test_rankings_equal_ogbs_with_gaps_ties_and_a_one_class_target(rng, name, metric):
    evaluator = GraphEvaluator(name)
    shape = (200, evaluator.num_tasks)
    labels = rng.choice([0, 1, np.nan], shape)
    labels[:, 0], labels[:, 1] = 0, np.nan
    outputs = (np.nan_to_num(labels) + rng.normal(size=shape)).round()
    targets = tuple(Target(str(i), ("0", "1")) for i in range(shape[1]))
    expected = evaluator.eval({"y_true": labels, "y_pred": outputs})[metric]
    assert Labelled(targets, outputs, labels).score(metric) == pytest.approx(expected, abs=1e-12)


def test_rmse_equals_ogbs_in_the_users_units(rng):
    labels, outputs = rng.normal(size=(2, 50, 1))
    labels[::7] = np.nan
    outcome = Labelled((Target("y", mean=3.0, scale=2.0),), outputs, labels)
    expected = GraphEvaluator("ogbg-molesol").eval({"y_true": labels, "y_pred": 3 + 2 * outputs})
    assert outcome.score("rmse") == pytest.approx(expected["rmse"])
    assert outcome.score("mae") == pytest.approx(np.nanmean(abs(3 + 2 * outputs - labels)))


def test_accuracy_equals_ogbs_and_an_unseen_class_is_wrong(rng):
    labels, outputs = rng.choice([0, 1, 2, UNSEEN, np.nan], (80, 1)), rng.normal(size=(80, 3))
    guesses = outputs.argmax(1)[:, None]
    expected = NodeEvaluator("ogbn-arxiv").eval({"y_true": labels, "y_pred": guesses})["acc"]
    assert Labelled((Target("y", tuple("abc")),), outputs, labels).score("accuracy") == expected


@pytest.mark.parametrize("negatives", [10, 50, 400])
@pytest.mark.parametrize(
    ("name", "metric"),
    [("ogbl-collab", "hits@50"), ("ogbl-ddi", "hits@20"), ("ogbl-vessel", "rocauc")],
)
def test_link_scores_equal_ogbs_with_ties(rng, name, metric, negatives):
    positive, negative = rng.normal(1, 1, 100).round(1), rng.normal(0, 1, negatives).round(1)
    expected = LinkEvaluator(name).eval({"y_pred_pos": positive, "y_pred_neg": negative})[metric]
    assert Ranked(positive, negative).score(metric) == pytest.approx(expected)


def test_mrr_equals_ogbs_with_own_or_shared_non_edges(rng):
    positive, own = rng.normal(1, 1, 40).round(), rng.normal(0, 1, (40, 30)).round()
    for negative in (own, own[0]):
        given = {"y_pred_pos": positive, "y_pred_neg": np.broadcast_to(negative, own.shape)}
        tensors = {key: torch.tensor(scores) for key, scores in given.items()}
        expected = LinkEvaluator("ogbl-citation2").eval(tensors)["mrr_list"].mean().item()
        assert Ranked(positive, negative).score("mrr") == pytest.approx(expected)


def test_a_metric_must_suit_the_task():
    assert check_metric("ROC-AUC", (Target("y", ("a", "b")),)) == "rocauc"
    assert check_metric("Hits@7", ()) == "hits@7"
    with pytest.raises(InputError, match="use 'rmse', 'mae'"):
        check_metric("rocauc", (Target("y"),))
