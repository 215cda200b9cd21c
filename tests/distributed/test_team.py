"""Two processes on loopback against one."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

import deepergnn as dg
from deepergnn.team import ALONE, Team
from deepergnn.training.loop import seeded
from tests import samples
from tests.distributed import worker
from tests.runs.test_resume import flags, result
from tests.support import assert_all_close

SECONDS = 180
SETTINGS = samples.TINY | {"target": "size", "epochs": 12, "dropout": 0.2, "device": "cpu"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def torchrun():
    started = []

    def start(*arguments, port=None):
        address = "--master-addr", "127.0.0.1", "--master-port", port or free_port()
        command = [sys.executable, "-m", "torch.distributed.run", *address, *arguments]
        loopback = "lo" if sys.platform == "linux" else "lo0"
        started.append(
            subprocess.Popen(
                list(map(str, command)),
                cwd=Path(__file__).parents[2],
                env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.terminate()


def finished(process, succeeds=True):
    out, err = process.communicate(timeout=SECONDS)
    assert (process.returncode == 0) == succeeds, err
    return out, err


@pytest.fixture(scope="module")
def pair(torchrun, tmp_path_factory):
    """The folder of the pair's runs, and what each process found."""
    folder = tmp_path_factory.mktemp("pair")
    finished(torchrun("--nproc-per-node", 2, "-m", "tests.distributed.worker", folder))
    return folder, [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in (0, 1)]


@pytest.mark.parametrize("count", [0, 1, 7, 8])
def test_shares_cover_everything_once(count):
    shares = [list(range(count))[Team(rank, 4).share(count)] for rank in range(4)]
    assert [item for share in shares for item in share] == list(range(count))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize("name", worker.CASES)
def test_the_gradients_are_those_of_one_process(name, pair):
    expected = worker.last_gradients(*worker.start(name, ALONE))
    for found in pair[1]:
        assert_all_close(found[name], expected)


def test_a_step_on_two_parts_weighs_each_by_its_labels(pair):
    task, network = worker.start("two parts", ALONE)
    with seeded(0, 1, task.device) as rng:
        losses = [step(network) for step in task.steps(rng)]
    assert len({count for _, count in losses}) == 2
    (sum(loss * count for loss, count in losses) / len(task.data.split.train)).backward()
    expected = {name: parameter.grad for name, parameter in network.named_parameters()}
    assert_all_close(pair[1][0]["two parts"], expected)


@pytest.mark.parametrize("name", worker.CASES)
def test_the_run_is_that_of_one_process(name, pair, tmp_path):
    alone, together = worker.train(name, tmp_path), dg.load(pair[0] / name)
    for column in ("train_loss", "valid", "valid_loss"):
        assert together.history[column].to_list() == pytest.approx(
            list(alone.history[column]), 1e-3
        )
    assert together.metrics["test"] == pytest.approx(alone.metrics["test"], 1e-3)


@pytest.mark.parametrize("name", worker.CASES | worker.PARTS)
def test_one_process_finds_the_scores_that_two_reported(name, pair):
    data, settings = (worker.CASES | worker.PARTS)[name]
    scores = dg.load(pair[0] / name).evaluate(data, edges=settings.get("edges"))
    for part in ("valid", "test"):
        for found in pair[1]:
            assert found[name, "metrics"]["scores"][part] == pytest.approx(
                scores["scores"][part], 1e-5
            )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_both_map_one_file_and_each_reads_its_own_part(pair):
    first, second = pair[1]
    assert first["file"] == second["file"]
    assert first["file"][1].endswith(".npy (deleted)")
    assert sorted(first["rows read"] + second["rows read"]) == list(range(90))


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    table = samples.write(tmp_path_factory.mktemp("data") / "m.csv", samples.molecules())
    return "-m", "deepergnn", "train", table, *flags(SETTINGS), "--out"


@pytest.fixture(scope="module")
def unbroken(torchrun, command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, *finished(torchrun("--nproc-per-node", 2, *command, folder))


def test_only_one_process_prints(unbroken):
    _, out, err = unbroken
    assert [line.split()[0] for line in out.splitlines()] == ["valid", "test", "best"]
    assert err.count("A graph task") == err.count("in 2 processes") == 1


def test_after_a_worker_is_killed_the_run_ends_with_the_same_bits(
    torchrun, command, unbroken, tmp_path
):
    process = torchrun(
        "--nproc-per-node", 2, "--max-restarts", 1, *command, tmp_path, "--overwrite"
    )
    deadline = time.monotonic() + SECONDS
    while not (tmp_path / "history.csv").exists():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)
    psutil.Process(process.pid).children()[-1].send_signal(signal.SIGKILL)
    assert "Resuming after epoch" in finished(process)[1]
    assert result(tmp_path) == result(unbroken[0])


def test_a_restart_does_not_take_over_a_run_that_was_refused(torchrun, command, unbroken):
    process = torchrun("--nproc-per-node", 2, "--max-restarts", 1, *command, unbroken[0])
    _, err = finished(process, succeeds=False)
    assert err.count("already holds a run") == 2
    assert "Resuming" not in err


def test_two_machines_that_share_no_folder(torchrun, command, unbroken, tmp_path):
    port = free_port()
    machines = [
        torchrun("--nnodes", 2, "--node-rank", rank, *command, tmp_path / str(rank), port=port)
        for rank in (0, 1)
    ]
    assert [bool(finished(machine)[0]) for machine in machines] == [True, False]
    assert not (tmp_path / "1").exists()
    assert result(tmp_path / "0") == result(unbroken[0])
