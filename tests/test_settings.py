from pathlib import Path

import numpy as np
import pytest

from deepergnn.errors import InputError
from deepergnn.nn.block import BLOCKS
from deepergnn.nn.norms import NORMS
from deepergnn.ops.aggregation import AGGREGATORS
from deepergnn.settings import Config
from tests.release import interface


def test_values_take_their_declared_types():
    config = Config(target="y", aggr=["max", "mean"], lr=1, layers=np.int64(3), edges=Path("e.csv"))
    assert (config.target, config.aggr, config.edges) == (("y",), ("max", "mean"), "e.csv")
    assert (type(config.lr), type(config.layers)) == (float, int)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"layers": 0}, "--layers must be between 1 and 10000, not 0"),
        ({"layers": 2.5}, "--layers must be a whole number"),
        ({"epochs": True}, "--epochs must be a whole number"),
        ({"lr": float("nan")}, "--lr must be a finite number"),
        ({"dropout": 1}, "--dropout must be between"),
        ({"aggr": "median"}, "--aggr must be one of"),
        ({"learn_t": "yes"}, "--learn-t must be true or false"),
        ({"layer": 3}, "Did you mean 'layers'"),
    ],
)
def test_a_bad_value_names_its_flag(values, message):
    with pytest.raises(InputError, match=message):
        Config.from_values(values)


def test_the_flags_offer_what_the_layers_have():
    choices = interface.current()
    assert set(choices["setting aggr"]) == set(AGGREGATORS)
    assert set(choices["setting norm"]) == {*NORMS, "none"}
    assert set(choices["setting block"]) == {*BLOCKS, "reversible"}
