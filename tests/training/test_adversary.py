import pytest
import torch

import deepergnn as dg
from deepergnn.training.adversary import adversarial_passes
from tests import samples


def test_the_shift_starts_small_and_climbs_the_sign_of_its_gradient():
    slope, x, shifts = torch.tensor([3.0, -0.01] * 50), torch.ones(100), []
    for model in adversarial_passes(lambda x, perturb: perturb(x), 3, 0.25):
        shifted = model(x)
        shifts.append(shifted.detach() - x)
        (shifted * slope).sum().backward()
    assert -0.25 <= shifts[0].min() < -0.2 < 0.2 < shifts[0].max() <= 0.25
    torch.testing.assert_close(shifts[2] - shifts[0], 0.5 * slope.sign())


@pytest.mark.parametrize("task", ["node", "link"])
def test_flag_averages_its_passes_and_raises_the_loss(tmp_path, task):
    nodes, edges = samples.communities()

    def losses(**settings):
        settings = samples.TINY | {"dropout": 0.0, "input_dropout": 0.0, **settings}
        run = dg.train(nodes, edges=edges, task=task, out=tmp_path, overwrite=True, **settings)
        return run.history["train_loss"].to_list()

    # The decay makes Adam's steps depend on the size of the gradient.
    plain = losses(weight_decay=0.1, norm="layer")
    idle = losses(weight_decay=0.1, norm="layer", flag_steps=3, flag_size=0.0)
    assert idle == pytest.approx(plain, rel=1e-4)
    assert losses(weight_decay=0.1, norm="layer", flag_steps=3, flag_size=0.1)[0] > plain[0]
