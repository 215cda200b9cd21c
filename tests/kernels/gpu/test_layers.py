"""The Triton kernels as a GPU launches them, and inside whole models."""

import copy

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import deepergnn as dg
from deepergnn.kernels.spec import AggregationSpec, Operands
from deepergnn.ops import backends
from deepergnn.ops.self_check import check_kernels
from tests import samples
from tests.ops.test_dispatch import MODELS, inputs_for
from tests.support import assert_all_close, on, random_graph, randomise, with_gradients

# What makes the host wait for a GPU.
WAITS = {"aten::_local_scalar_dense", "aten::equal", "aten::nonzero", "aten::bincount"}


def is_on_device(event):
    """The CPU's form of a device-side assertion reads its value."""
    return event is not None and (
        event.name == "aten::_assert_async" or is_on_device(event.cpu_parent)
    )


@pytest.mark.parametrize(
    "variant",
    [
        ("aggregate", "softmax", "dense"),
        ("aggregate", "softmax_sg", "none"),
        ("aggregate", "powermean", "weight"),
        ("aggregate", "max", "table"),
        ("aggregate", "sum", "full"),
        ("group_norm",),
        ("layer_norm",),
    ],
    ids="-".join,
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_with_the_tiles_of_a_gpu(variant, triton_device):
    check_kernels(backends.kernels_for(triton_device), triton_device, variant)


@pytest.mark.parametrize("name", MODELS)
def test_models_match_the_reference(name, quick_triton_device):
    model, inputs = randomise(MODELS[name]()).to(quick_triton_device), inputs_for(name)
    results = [
        with_gradients(on(quick_triton_device, own), inputs, dtype, own)
        for dtype in (torch.float32, torch.float64)
        for own in [copy.deepcopy(model).to(dtype)]
    ]
    assert_all_close(*results, 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_host_never_waits_and_the_bits_repeat(name, quick_triton_device):
    model = MODELS[name]().to(quick_triton_device)
    model.dropout = 0.5
    inputs = {key: value.to(quick_triton_device) for key, value in inputs_for(name).items()}

    def gradients():
        torch.manual_seed(0)
        return torch.autograd.grad(model(**inputs).square().sum(), list(model.parameters()))

    first = gradients()
    with profile(activities=[ProfilerActivity.CPU]) as recorded:
        second = gradients()
    assert WAITS & {event.name for event in recorded.events() if not is_on_device(event)} == set()
    assert all(map(torch.equal, first, second))


def test_a_program_takes_many_spans_and_edge_gradients_cross_tiles(
    quick_triton_device, monkeypatch
):
    monkeypatch.setattr("deepergnn.kernels.gpu.aggregate._MOST_SUMMING_PROGRAMS", 2)
    edge_index = random_graph(200, 3000)
    edge_index[0, :2500] = 7
    inputs = {
        "x": torch.randn(200, 140),
        "graph": dg.Graph(edge_index, 200),
        "edge_attr": torch.randn(3000, 5),
        "edge_matrix": torch.randn(5, 140),
        "t": torch.rand(140),
        "aggr": "softmax",
        "relu": False,
    }
    aggregate = on(quick_triton_device, dg.ops.aggregate)
    assert_all_close(
        *(with_gradients(aggregate, inputs, d) for d in (torch.float32, torch.float64))
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_inputs_are_accumulated_in_float32(dtype, quick_triton_device):
    out = on(quick_triton_device, dg.ops.pool)(torch.ones(5000, 3, dtype=dtype), None, "sum")
    assert torch.equal(out, torch.full((1, 3), 5000.0).to(dtype))


def test_offsets_past_32_bits(triton_device, tmp_path):
    """x is 8.6 GB. In the interpreter it is a sparse file, of which two pages are touched."""
    rows, channels = 2**24 + 1, 128
    if triton_device.type == "cpu":
        x = torch.from_file(str(tmp_path / "x"), shared=True, size=rows * channels)
        (tmp_path / "x").unlink()
    elif torch.cuda.mem_get_info()[0] < 10e9:
        pytest.skip("the GPU is too small")
    else:
        x = torch.empty(rows * channels, device=triton_device)
    x = x.view(rows, channels)
    x[0], x[-1] = 1.0, 2.0
    graph = dg.Graph(torch.tensor([[0, rows - 1], [0, 0]]), (rows, 1)).to(triton_device)
    kernels = backends.kernels_for(triton_device).aggregate
    out = kernels.aggregate(Operands(x), graph.incoming, AggregationSpec("sum"), False).out
    assert out.tolist() == [[3.0] * channels]


def test_a_bad_category_is_named_and_a_bad_table_row_gives_nan(triton_device):
    embedding = dg.nn.CategoricalEmbedding([2, 3], 4).to(triton_device)
    codes = torch.tensor([[0, 2], [1, 0]], device=triton_device)
    embedding(codes)
    codes[0, 0] = 2
    with pytest.raises(ValueError, match="feature 0 holds 2 in row 0"):
        embedding(codes)
    loops, rows = torch.arange(3).expand(2, 3), torch.tensor([-1, 4, 5])
    out = on(triton_device, dg.ops.aggregate)(
        torch.ones(3, 4), loops, rows, aggr="sum", edge_matrix=embedding.weight
    )
    assert out.isnan().all(1).tolist() == [True, False, True]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_edge_index_that_is_changed_in_place(mode, triton_device):
    with mode(), torch.device(triton_device):
        x, edge_index = torch.tensor([[1.0], [2.0]]), torch.tensor([[0], [1]])
        assert dg.ops.aggregate(x, edge_index, aggr="max", eps=0).tolist() == [[0], [1]]
        edge_index[0] = 1
        assert dg.ops.aggregate(x, edge_index, aggr="max", eps=0).tolist() == [[0], [2]]


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's failed assertion ends the process")
def test_a_change_that_pytorch_does_not_count_is_an_error(triton_device):
    x, edge_index = torch.ones(2, 1), torch.tensor([[0], [1]])
    dg.ops.aggregate(x, edge_index, aggr="sum")
    edge_index.data[0] = 1
    with pytest.raises(RuntimeError, match="changed in place"):
        dg.ops.aggregate(x, edge_index, aggr="sum")


def test_under_torch_compile(quick_triton_device):
    torch.compiler.reset()
    model, inputs = MODELS["molecules"]().to(quick_triton_device), inputs_for("molecules")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_all_close(
        *(
            with_gradients(on(quick_triton_device, f), inputs, module=model)
            for f in (compiled, model)
        ),
        1e-4,
    )


def test_a_run_predicts_the_same_on_the_other_back_end(quick_triton_device, tmp_path, monkeypatch):
    nodes, edges = samples.communities(45)
    settings = samples.TINY | {"edges": edges, "device": str(quick_triton_device)}
    run = dg.train(nodes, out=tmp_path, precision="bf16", **settings)
    expected = run.predict(nodes, edges=edges)["prob_label_red"].to_list()
    monkeypatch.delenv("DEEPERGNN_BACKEND")
    found = dg.load(tmp_path, "cpu").predict(nodes, edges=edges)["prob_label_red"].to_list()
    assert found == pytest.approx(expected, abs=1e-5)
