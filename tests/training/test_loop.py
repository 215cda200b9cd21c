import pytest
import torch

import deepergnn as dg
from deepergnn.errors import DivergedError
from deepergnn.tasks.node import NodeTask
from deepergnn.training.checkpoint import load_tensors
from deepergnn.training.loop import Trainer
from tests import samples
from tests.samples import TINY


@pytest.fixture
def train(tmp_path):
    nodes, edges = samples.communities()
    return lambda **settings: dg.train(
        nodes, edges=edges, out=tmp_path, overwrite=True, **TINY | settings
    )


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [1, 0.853553, 0.5, 0.146447]),
    ],
)
def test_schedules(train, schedule, shares):
    history = train(epochs=4, lr=0.1, schedule=schedule).history
    assert (history["lr"] / 0.1).to_list() == pytest.approx(shares, abs=1e-6)


def test_training_stops_when_patience_runs_out_and_tests_once(train, monkeypatch):
    parts, outcome = [], NodeTask.outcome
    monkeypatch.setattr(
        NodeTask, "outcome", lambda task, net, part: parts.append(part) or outcome(task, net, part)
    )
    run = train(epochs=200, patience=3, lr=0.1)
    assert run.history.height == run.metrics["best_epoch"] + 3 < 200
    ranked = run.history.sort("valid", "valid_loss", "epoch", descending=[True, False, False])
    assert run.metrics["best_epoch"] == ranked["epoch"][0]
    assert parts.count("test") == 1


def test_the_saved_weights_are_the_best_epochs(train):
    settings = {"target": "age", "ignore": "label", "lr": 0.05}
    longer = train(epochs=25, **settings)
    best, weights = longer.metrics["best_epoch"], longer.model.state_dict()
    assert longer.metrics["valid"] == longer.history["valid"].min()
    assert best < 25
    torch.testing.assert_close(
        train(epochs=best, **settings).model.state_dict(), weights, rtol=0, atol=0
    )


def test_the_average_is_scored_but_training_goes_on_from_the_last_weights(train):
    def weights_after(epochs, average):
        run = train(epochs=epochs, average=average, lr=0.05)
        return run, load_tensors(run.path / "checkpoint.safetensors")

    name = "head.weight"
    third, fourth = (weights_after(epochs, 1)[1][f"weights/{name}"] for epochs in (3, 4))
    run, saved = weights_after(4, 5)
    assert saved[f"weights/{name}"].equal(fourth)
    torch.testing.assert_close(saved[f"average/{name}"], 0.25 * third + 0.75 * fourth)
    assert run.metrics["valid"] == run.history["valid"].max()


def test_weight_decay_shrinks_the_weights(train):
    def size(decay):
        run = train(epochs=1, lr=0.05, weight_decay=decay)
        return sum(parameter.square().sum() for parameter in run.model.parameters())

    assert size(100.0) < 0.95 * size(0.0)


@pytest.mark.parametrize(("decay", "expected"), [(0.01, 0.0), (0.0, 1e-30)])
def test_weight_decay_ends_at_zero_and_not_at_subnormal_numbers(
    train, monkeypatch, decay, expected
):
    start = Trainer.__init__

    def start_with_an_unused_weight(trainer, task, network, checkpoint):
        network.unused = torch.nn.Parameter(torch.tensor([1e-30, -1e-10]))
        start(trainer, task, network, checkpoint)
        weights.append(network.unused)

    weights = []
    monkeypatch.setattr(Trainer, "__init__", start_with_an_unused_weight)
    train(epochs=1, weight_decay=decay)
    assert weights[0].equal(torch.tensor([expected, -1e-10]))


def test_divergence_stops_with_a_message(train):
    with pytest.raises(DivergedError, match=r"diverged.*epoch \d.*--lr"):
        train(lr=1e20, norm="none", epochs=5)


def test_the_callers_random_state_is_left_alone(train):
    before = torch.get_rng_state()
    with torch.no_grad():
        assert train().model is not None
    assert torch.get_rng_state().equal(before)


def test_bf16_trains_about_as_well_and_is_scored_in_float32(train):
    nodes, edges = samples.communities()
    exact = train(epochs=10, precision=32, target="age", lr=0.01).history["train_loss"].to_list()
    run = train(epochs=10, precision="bf16", target="age", lr=0.01)
    assert run.history["train_loss"].to_list() != exact
    assert run.history["train_loss"].to_list() == pytest.approx(exact, rel=0.05)
    assert run.evaluate(nodes, edges=edges)["test"] == run.metrics["test"]
