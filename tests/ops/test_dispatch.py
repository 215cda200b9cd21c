"""Which back end runs, and how the operators behave under PyTorch's own tools."""

import copy
import io

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import deepergnn as dg
from deepergnn.kernels.reference import aggregate, group_norm, layer_norm
from deepergnn.ops.aggregation import AGGREGATORS
from tests.support import assert_all_close, random_graph, randomise, with_gradients

MODELS = {
    "gen": lambda: dg.nn.DeeperGCN(5, 6, 2, 2, learn_t=True, edge_dim=3, mlp_layers=2),
    "molecules": lambda: dg.nn.DeeperGCN(
        5, 6, 2, 2, norm="graph", edge_categories=[5, 6, 2], virtual_node=True, pool="mean"
    ),
    "recompute": lambda: dg.nn.DeeperGCN(5, 6, 2, 2, aggr="power", learn_p=True, recompute=True),
    "reversible": lambda: dg.nn.DeeperGCN(5, 6, 2, 2, block="reversible", norm="layer", edge_dim=3),
    "gin": lambda: dg.nn.GINModel(5, 6, 2, 2, pool="sum"),
    "gcn": lambda: dg.nn.GCNModel(5, 6, 2, 2, norm="instance"),
}


def inputs_for(name, nodes=30, edges=120):
    inputs = {"x": torch.randn(nodes, 5), "edge_index": random_graph(nodes, edges)}
    if name in ("gen", "reversible"):
        inputs["edge_attr"] = torch.randn(edges, 3)
    if name == "molecules":
        inputs["edge_attr"] = torch.randint(2, (edges, 3))
    return inputs | {"batch": torch.arange(nodes) // 10}


@pytest.fixture
def no_reference(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("the reference was used")

    for module in (aggregate, group_norm, layer_norm):
        monkeypatch.setattr(module, module.__name__.rpartition(".")[2], refuse)


@pytest.mark.usefixtures("no_reference")
@pytest.mark.parametrize("name", MODELS)
def test_float32_on_the_cpu_never_falls_back(name):
    model, inputs = MODELS[name](), inputs_for(name)
    with_gradients(model, inputs, module=model)
    with pytest.raises(AssertionError, match="the reference was used"):
        with_gradients(model.double(), inputs, torch.float64)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.largest = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append((function, args))
        result = function(*args, **(kwargs or {}))
        sizes = [
            leaf.numel()
            for leaf in torch.utils._pytree.tree_leaves(result)
            if torch.is_tensor(leaf)
        ]
        self.largest = max([self.largest, *sizes])
        return result


@pytest.mark.usefixtures("no_reference")
@pytest.mark.parametrize("aggr", AGGREGATORS)
@pytest.mark.parametrize("edges", [{}, {"edge_dim": 3}, {"edge_categories": [5, 6, 2]}])
def test_no_edges_by_channels_tensor_is_made(aggr, edges):
    conv = dg.nn.GENConv(32, 32, aggr, p=2.0, **edges)
    edge_attr = torch.randint(2, (3000, 3)) if edges else None
    with Recorder() as recorder:
        conv(
            torch.randn(30, 32, requires_grad=True), random_graph(30, 3000), edge_attr
        ).sum().backward()
    assert 0 < recorder.largest <= 3000 * 3


@pytest.mark.parametrize("name", ["gen", "molecules", "reversible"])
def test_operators_pass_opcheck(name):
    inputs = inputs_for(name, edges=600)  # no isolated node, whose kept state is left unwritten
    with Recorder() as recorder:
        MODELS[name]()(**inputs)
    calls = {op: args for op, args in recorder.calls if op.namespace == "deepergnn"}
    assert len(calls) >= 3
    for op, args in calls.items():
        fresh = [
            value.detach().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value
            for value in args
        ]
        torch.library.opcheck(op, fresh)


@pytest.mark.parametrize("aggr", ["mean", "max", "softmax_sum", "powermean_sum"])
def test_gradcheck_to_second_order(aggr):
    graph, batch = dg.Graph(random_graph(6, 14), 6), torch.tensor([0, 0, 1, 1, 1, 0])

    def function(x, edge_attr, matrix, number, alpha):
        numbers = {"t": number, "p": number, "y": number, "edge_matrix": matrix}
        out = dg.ops.aggregate(x, graph, edge_attr, aggr=aggr, **numbers)
        return dg.ops.graph_norm(out, batch, mean_scale=alpha)

    shapes = [(6, 2), (14, 3), (3, 2), (1,), (2,)]
    inputs = [(0.3 + torch.rand(shape, dtype=torch.float64)).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("name", MODELS)
def test_second_derivatives_in_float32(name):
    model, inputs = randomise(MODELS[name]()), inputs_for(name)

    def penalty_gradients(dtype):
        own = copy.deepcopy(model).to(dtype)
        if getattr(own, "reversible", None) and dtype == torch.float64:
            own.reversible.keep_activations = True

        def input_gradient(x, **rest):
            return torch.autograd.grad(own(x, **rest).square().sum(), x, create_graph=True)[0]

        return with_gradients(input_gradient, inputs, dtype, own)

    assert_all_close(penalty_gradients(torch.float32), penalty_gradients(torch.float64), 1e-3)


def test_second_derivatives_when_one_input_comes_from_another():
    graph = dg.Graph(random_graph(), 30)

    def gradient(x):
        out = dg.ops.aggregate(x, graph, aggr="softmax", t=x.mean() + 1)
        return torch.autograd.grad(out.square().sum(), x, create_graph=True)[0]

    inputs = {"x": torch.randn(30, 3)}
    assert_all_close(
        with_gradients(gradient, inputs), with_gradients(gradient, inputs, torch.float64)
    )


@pytest.mark.parametrize("name", ["gen", "gin"])
def test_batched_gradients_of_an_ordinary_forward_pass(name):
    model, inputs = MODELS[name](), inputs_for(name)
    x = inputs["x"].requires_grad_()
    out = model(**inputs)
    upstream = torch.randn(3, *out.shape)

    def gradient(vector, **options):
        return torch.autograd.grad(out, x, vector, retain_graph=True, **options)[0]

    expected = {"x": torch.stack([gradient(vector) for vector in upstream])}
    assert_all_close({"x": gradient(upstream, is_grads_batched=True)}, expected, 1e-4)
    assert_all_close({"x": torch.vmap(gradient)(upstream)}, expected, 1e-4)


@pytest.mark.parametrize("name", ["molecules", "reversible", "gin", "gcn"])
def test_torch_func_and_forward_mode(name):
    model, inputs = MODELS[name](), inputs_for(name)
    xs, tangent = torch.randn(3, *inputs.pop("x").shape), torch.randn(30, 5)

    def loss(x):
        return model(x, **inputs).square().mean()

    transformed = torch.vmap(torch.func.grad(loss))(xs)
    expected = torch.stack([torch.autograd.grad(loss(x), x)[0] for x in xs.requires_grad_()])
    assert_all_close({"x": transformed}, {"x": expected}, 1e-4)
    with forward_ad.dual_level():
        slope = forward_ad.unpack_dual(loss(forward_ad.make_dual(xs[0], tangent))).tangent
    assert_all_close({"slope": slope}, {"slope": (expected[0] * tangent).sum()}, 1e-4)


@pytest.mark.usefixtures("no_reference")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_inputs_are_accumulated_in_float32(dtype):
    x = torch.ones(5000, 3, dtype=dtype, requires_grad=True)
    out = dg.ops.pool(x, None, "sum")
    assert torch.equal(out, torch.full((1, 3), 5000.0).to(dtype))
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], x)


@pytest.mark.usefixtures("no_reference")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_models_in_16_bits(name, autocast, dtype):
    model, inputs = MODELS[name](), inputs_for(name)
    expected = model(**inputs)
    if autocast:
        results = with_gradients(torch.autocast("cpu", dtype)(model), inputs, module=model)
    else:
        results = with_gradients(model.to(dtype), inputs, dtype, model)
    assert results["out"].dtype == dtype
    assert all(value.isfinite().all() for value in results.values())
    assert_all_close({"out": results["out"]}, {"out": expected}, 0.1)


def test_another_device_takes_the_reference():
    model = dg.nn.DeeperGCN(5, 6, 2, 2, dropout=0.1, aggr=["max", "power"], p=2.0).to("meta")
    out = model(torch.empty(30, 5, device="meta"), dg.Graph(random_graph(), 30).to("meta"))
    out.sum().backward()
    assert (out.device.type, out.shape) == ("meta", (30, 2))


@pytest.mark.parametrize(
    ("name", "backend", "sorted_first"),
    [("gen", "inductor", True), *((name, "aot_eager", False) for name in MODELS)],
)
def test_compile_once_for_all_sizes(name, backend, sorted_first):
    torch.compiler.reset()
    model = randomise(MODELS[name]())
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, fullgraph=True, dynamic=True, backend=backend)
    for attempt, (nodes, edges) in enumerate([(30, 120), (47, 90), (200, 900)]):
        inputs = inputs_for(name, nodes, edges)
        if sorted_first:
            inputs["edge_index"] = dg.Graph(inputs["edge_index"], nodes)
        with torch.compiler.set_stance("fail_on_recompile" if attempt else "default"):
            actual = with_gradients(compiled, inputs, module=twin)
        assert_all_close(actual, with_gradients(model, inputs, module=model), 1e-4)
    assert_all_close(dict(twin.named_buffers()), dict(model.named_buffers()))


def test_compiled_dropout_draws_a_new_mask_each_call():
    torch.compiler.reset()
    layer = dg.nn.DeepGCNLayer(block="plain", dropout=0.5)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    x = torch.ones(50, 9, requires_grad=True)
    out = compiled(x)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
    assert not torch.equal(compiled(x), out)


@pytest.mark.parametrize("sorted_first", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_export_save_and_run_at_another_size(name, sorted_first):
    def make_inputs(nodes, edges):
        inputs = inputs_for(name, nodes, edges)
        return inputs | (
            {"edge_index": dg.Graph(inputs["edge_index"], nodes)} if sorted_first else {}
        )

    model, example = randomise(MODELS[name]()).eval(), make_inputs(30, 120)
    sizes = torch.export.AdditionalInputs()
    for inputs in (example, make_inputs(47, 90)):
        sizes.add((), inputs)
    exported = torch.export.export(model, (), example, dynamic_shapes=sizes)
    exported.example_inputs = None
    file = io.BytesIO()
    torch.export.save(exported, file)
    loaded, inputs = torch.export.load(file).module(), make_inputs(200, 900)
    assert_all_close(with_gradients(loaded, inputs), with_gradients(model, inputs), 1e-4)


def test_symbolic_zero_gradients_and_inputs():
    """PyTorch passes zeros that have no memory, as in the second derivative of abs."""
    edge_index, inputs = random_graph(), {"x": torch.randn(30, 8)}

    def gradient(x):
        out = dg.ops.graph_norm(dg.ops.aggregate(x, edge_index, aggr="softmax"))
        return torch.autograd.grad(out.abs().sum(), x, create_graph=True)[0]

    expected = with_gradients(gradient, inputs, torch.float64)
    assert_all_close(with_gradients(gradient, inputs), expected, 1e-3)
    assert not dg.ops.pool(torch._efficientzerotensor((30, 8)), None).any()


def test_a_traced_layer_still_checks_its_shapes():
    x, edge_attr, graph = torch.randn(30, 8), torch.randn(120, 8), dg.Graph(random_graph(), 30)
    batch = torch.arange(30) // 10

    def layer(x, edge_attr, other):
        summed = dg.ops.aggregate(x, graph, edge_attr, aggr="sum")
        return summed, dg.ops.graph_norm(other, batch)

    traced = torch.jit.trace(layer, (x, edge_attr, x.clone()))
    torch.testing.assert_close(traced(2 * x, edge_attr, x), layer(2 * x, edge_attr, x))
    for inputs in ((x[:9], edge_attr, x), (x, edge_attr[:3], x), (x, edge_attr, x[:9])):
        with pytest.raises(RuntimeError, match="do not agree"):
            traced(*inputs)


def test_compiled_gcn_with_another_aggregator():
    torch.compiler.reset()
    conv, inputs = dg.nn.GCNConv(5, 6, aggr="mean"), (torch.randn(30, 5), random_graph())
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), conv(*inputs))
