import numpy as np
import polars as pl
import pytest
import torch

import deepergnn as dg
from deepergnn.data.targets import Target
from deepergnn.runs.output import prediction_columns
from deepergnn.training.loop import Trainer
from tests import samples
from tests.samples import TINY

NODES, EDGES = samples.communities()


def test_the_spread_is_of_the_value_or_of_the_predicted_class():
    number = Target("y", (), mean=10.0, scale=2.0)
    colour = Target("c", ("r", "g", "b"), mean=0.0, scale=1.0)
    shares = np.array([[0.2, 0.7, 0.1], [0.4, 0.5, 0.1]])
    by_member = np.column_stack([[1.0, 3.0], np.log(shares)])[:, None]
    row = pl.DataFrame(prediction_columns((number, colour), by_member)).row(0, named=True)
    assert (row["pred_y"], row["pred_c"]) == (14.0, "g")
    assert (row["std_y"], row["std_c"]) == pytest.approx((8**0.5, 0.02**0.5))
    assert "std_y" not in pl.DataFrame(prediction_columns((number, colour), by_member[:1]))


def test_an_ensemble_predicts_the_mean_of_members_that_each_learn(tmp_path):
    table = samples.molecules()
    settings = TINY | {"target": "size", "epochs": 15, "lr": 0.01, "pool": "sum"}
    run = dg.train(table, out=tmp_path, ensemble=3, split="random", **settings)
    assert run.evaluate(table)["scores"] == run.metrics["scores"]
    found = run.predict([*table["smiles"], "not a molecule"])
    assert found["std_size"].is_null().to_list() == [False] * 120 + [True]
    assert run.embed(table).select("^emb_.*$").width == 3 * run.model.members[0].width

    alone = []
    for member in run.model.members:
        run.__dict__["model"] = member
        alone.append(run.predict(table)["pred_size"].to_numpy())
        assert np.corrcoef(alone[-1], table["size"])[0, 1] > 0.6
    np.testing.assert_allclose(found["pred_size"][:120], np.mean(alone, 0), atol=1e-5)
    np.testing.assert_allclose(found["std_size"][:120], np.std(alone, 0, ddof=1), atol=1e-5)
    assert found["std_size"].min() > 0


def test_links_carry_their_spread(tmp_path):
    run = dg.train(EDGES, out=tmp_path, ensemble=2, negatives=500, **TINY)
    pairs = pl.DataFrame({"source": ["n000", "n000"], "target": ["n003", "nobody"]})
    spread = run.predict(pairs)["std_link"].to_list()
    assert spread[0] > 0
    assert spread[1] is None
    top = run.predict(EDGES, top=2, node=["n000"])
    again = run.predict(top["source", "target"], edges=EDGES)
    for column in ("prob_link_1", "std_link"):
        assert top[column].to_list() == pytest.approx(again[column].to_list(), abs=1e-6)


def test_an_ensemble_with_flag_resumes_to_the_same_bits(tmp_path, monkeypatch):
    settings = TINY | {"edges": EDGES, "ensemble": 2, "flag_steps": 2, "epochs": 4}
    whole = dg.train(NODES, out=tmp_path / "whole", **settings)
    run_epoch = Trainer.run_epoch

    def stop_after_two(trainer):
        if len(trainer.record.history) == 2:
            raise KeyboardInterrupt
        return run_epoch(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", stop_after_two)
        with pytest.raises(KeyboardInterrupt):
            dg.train(NODES, out=tmp_path / "broken", **settings)
    broken = dg.train(NODES, out=tmp_path / "broken", resume=True, **settings)
    torch.testing.assert_close(broken.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert broken.history["train_loss"].equals(whole.history["train_loss"])
