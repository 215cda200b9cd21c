"""Meta-learn t and p with MAML (Finn et al. 2017), an open question of the DeeperGCN paper.

Each task is a random graph whose targets come from a hidden t near 4 and a hidden p near -2. MAML
looks for the start from which one gradient step on a few nodes does best on the others. That
differentiates through a gradient, so it uses second derivatives.
"""

import torch
from torch.nn.functional import mse_loss

import deepergnn as dg

NODES, EDGES, CHANNELS, SUPPORT = 60, 400, 4, 10
INNER_RATE = 20.0


def predict(x: torch.Tensor, graph: dg.Graph, numbers: torch.Tensor) -> torch.Tensor:
    return dg.ops.aggregate(x, graph, aggr=["softmax", "powermean"], t=numbers[0], p=numbers[1])


def draw_task() -> tuple[torch.Tensor, dg.Graph, torch.Tensor]:
    x, graph = 0.1 + torch.rand(NODES, CHANNELS), dg.Graph(torch.randint(NODES, (2, EDGES)), NODES)
    hidden = torch.tensor([4.0, -2.0]) + 0.5 * torch.randn(2)
    return x, graph, predict(x, graph, hidden)


def loss_after_adapting(start: torch.Tensor, task: tuple) -> torch.Tensor:
    x, graph, target = task
    support_loss = mse_loss(predict(x, graph, start)[:SUPPORT], target[:SUPPORT])
    (grad,) = torch.autograd.grad(support_loss, start, create_graph=True)
    return mse_loss(predict(x, graph, start - INNER_RATE * grad)[SUPPORT:], target[SUPPORT:])


def report(stage: str) -> None:
    loss = sum(loss_after_adapting(start, task).item() for task in unseen) / len(unseen)
    print(f"{stage}: t = {start[0]:.2f}, p = {start[1]:.2f}, loss on new tasks = {loss:.5f}")


torch.manual_seed(0)
unseen = [draw_task() for _ in range(20)]
start = torch.ones(2, requires_grad=True)
optimiser = torch.optim.Adam([start], lr=0.15)

report("before")
for _ in range(120):
    optimiser.zero_grad()
    loss_after_adapting(start, draw_task()).backward()
    optimiser.step()
report("after")
