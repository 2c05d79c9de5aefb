import os
import socket
import subprocess
import sys
import threading

import psutil
import pytest
from sources import files_of, records_of, serving, write_shards

import lbptorch as lbp
from lbptorch.cli import main


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


def test_two_nodes_make_the_store_of_one_process_also_after_one_is_killed(textures, tmp_path):
    write_shards(tmp_path / "served", records_of(textures), 6)
    store, is_reached, is_killed = tmp_path / "store", threading.Event(), threading.Event()

    def start_nodes():
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
        torchrun += [f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return [
            subprocess.Popen(
                [*torchrun, f"--node-rank={node}", "-m", "lbptorch", *job, f"--out={store}"], env=environment
            )
            for node in range(2)
        ]

    def kill(node):
        for process in (*psutil.Process(node.pid).children(), node):
            process.kill()

    with serving(tmp_path / "served") as server:
        job = ["extract", f"{server.url}/part-{{00..05}}.tar", "--method=porebski", "--device=cpu"]
        server.faults["part-03.tar"] = lambda: is_reached.set() or (is_killed.wait(400) and "hang up")  # the second's
        nodes = start_nodes()
        try:
            assert is_reached.wait(400)
            kill(nodes[1])
            is_killed.set()
            assert all(node.wait(400) for node in nodes)
            finished = len(list(store.glob("receipt-*")))
            assert (finished >= 3, max(server.asked.values())) == (True, 1)
            server.faults.clear()
            server.asked.clear()
            nodes = start_nodes()
            assert [node.wait(400) for node in nodes] == [0, 0]
        finally:
            for node in nodes:
                if node.poll() is None:
                    kill(node)
        assert list(server.asked.values()) == [1] * (6 - finished)
        assert main([*job, f"--out={tmp_path / 'alone'}"]) == 0
    assert files_of(store) == files_of(tmp_path / "alone")
    assert len(lbp.FeatureStore(store)) == 27


@pytest.mark.parametrize("job", ["extract", "train"])
def test_one_process_imports_neither_lightning_nor_its_metrics(job, textures, tmp_path):
    code = "import sys; from lbptorch.cli import main; print(main(sys.argv[1:]), 'torchmetrics' in sys.modules)"
    command = [sys.executable, "-c", code, job, textures, f"--out={tmp_path / 'out'}"]
    assert subprocess.check_output(command, text=True).split()[-2:] == ["0", "False"]
