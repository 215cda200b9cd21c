"""Forcing a back end, and what happens when the Triton kernels fail their first-use check."""

import json
import subprocess
import sys

import pytest
import torch

import deepergnn as dg
from deepergnn import cli
from deepergnn.ops import backends
from tests.support import on, random_graph

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def new_gpu(quick_triton_device, monkeypatch):
    """A device that gets Triton by default, and has not been checked yet."""
    monkeypatch.delenv(backends.SETTING)
    monkeypatch.setitem(backends._NATIVE, quick_triton_device.type, "triton")
    monkeypatch.setattr(backends, "_passed", set())
    monkeypatch.setattr(backends, "_failures", {})
    return quick_triton_device


def aggregated(device, aggr="softmax"):
    """Checks the result, and says whether a kernel made it."""
    x, graph = torch.randn(30, 4, device=device, requires_grad=True), random_graph().to(device)
    out = dg.ops.aggregate(x, graph, aggr=aggr)
    torch.testing.assert_close(out, dg.ops.aggregate(x.double(), graph, aggr=aggr).float())
    return "deepergnn" in out.grad_fn.name()


def test_each_variant_is_checked_once_whatever_the_caller_is_doing(new_gpu, monkeypatch, caplog):
    checked, check = [], backends.check_kernels
    monkeypatch.setattr(backends, "check_kernels", lambda *a: checked.append(a[2][1]) or check(*a))
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(new_gpu.type):
        on(new_gpu, dg.ops.pool)(torch.ones(3, 2), None, "max")
    assert torch.get_rng_state().equal(state)
    assert [aggregated(new_gpu, aggr) for aggr in ("max", "softmax", "softmax")] == [True] * 3
    assert checked == ["max", "softmax"]
    assert not caplog.records


@pytest.mark.parametrize("fault", ["import", "compile", "forward", "backward"])
def test_kernels_that_fail_give_one_warning_and_the_reference(fault, new_gpu, monkeypatch, caplog):
    kernels = backends.kernels_for(new_gpu).aggregate
    forward, backward = kernels.aggregate, kernels.aggregate_backward

    def refuse(*arguments):
        raise ModuleNotFoundError("no triton") if fault == "import" else RuntimeError("no ptxas")

    def wrong_forward(*arguments):
        return (result := forward(*arguments))._replace(out=result.out * torch.nan)

    def wrong_backward(*arguments):
        return [None if grad is None else 1.01 * grad for grad in backward(*arguments)]

    *target, cause = {
        "import": (backends, "_load", refuse, "no triton"),
        "compile": (kernels, "aggregate", refuse, "no ptxas"),
        "forward": (kernels, "aggregate", wrong_forward, "off by nan"),
        "backward": (kernels, "aggregate_backward", wrong_backward, "off by 0.01"),
    }[fault]
    monkeypatch.setattr(*target)
    assert [aggregated(new_gpu, aggr) for aggr in ("softmax", "max")] == [False, False]
    [warning] = caplog.messages
    assert "uses the plain PyTorch reference" in warning
    assert cause in warning
    assert cause in backends.describe_backend(new_gpu)


@pytest.mark.parametrize(("name", "fused"), [("reference", False), ("numba", True), ("", True)])
def test_forcing_a_back_end(name, fused, monkeypatch):
    monkeypatch.setenv(backends.SETTING, name)
    assert aggregated("cpu") == fused


@pytest.mark.parametrize(("name", "message"), [("cuda", "must be auto"), ("triton", "run on cpu")])
def test_a_back_end_that_cannot_be_had(name, message, monkeypatch):
    monkeypatch.setenv(backends.SETTING, name)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(dg.InputError, match=message):
        aggregated("cpu")


def test_info(capsys, monkeypatch):
    assert cli.run(["info", "--json"]) == 0
    machine = json.loads(capsys.readouterr().out)
    assert torch.__version__.startswith(machine["versions"]["torch"])
    assert machine["devices"]["cpu"]["backend"] == "numba"
    monkeypatch.setenv(backends.SETTING, "reference")
    assert cli.run(["info"]) == 0
    assert "threads; back end: reference" in capsys.readouterr().out


def test_the_cpu_needs_no_triton():
    program = """
import sys; sys.modules["triton"] = None
import torch, deepergnn as dg
print(dg.ops.pool(torch.ones(3, 1), None, "sum").item())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3.0\n"
