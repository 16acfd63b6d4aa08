import socket
import time
from datetime import datetime

import pytest
from core_rig import cores
from muster.cli.client import ServiceError
from service_rig import Service
from trace_rig import muster


def test_a_real_services_jobs_are_compared_alike_from_its_folder_and_through_it(tmp_path):
    data, nodes = tmp_path / "data", tmp_path / "nodes.csv"
    nodes.write_text("sn,cpu_milli,memory_mib,gpu\na,2000,4096,0\nb,2000,4096,0\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Service.local(data, "--port", port, "--capacity", "vcore=2") as service:
        assert muster("submit", "--data", data, "--name", "job", "--gang", 2, "--cpu", 1, "--", "true").returncode == 0
        assert muster("wait", "--data", data, "job").returncode == 0
        near = muster("whatif", "--data", data, "--nodes", nodes, "--html", tmp_path / "near.html")
        through = ["--url", f"http://127.0.0.1:{port}", "--token-file", data / "token"]
        far = muster("whatif", *through, "--nodes", nodes, "--html", tmp_path / "far.html")

        assert "2 nodes (vcore=4,memory=8Gi) instead of 1 node" in near.stdout
        assert far.stdout == near.stdout
        assert (tmp_path / "far.html").read_text() == (tmp_path / "near.html").read_text()
        for way in ["--data", data], through:  # Now is the clock, as for every command, and not the last turn.
            before = time.time()
            end_of_log = muster("whatif", *way, "--from", "2999-01-01").stderr.split()[-1]
            assert datetime.fromisoformat(end_of_log).timestamp() >= before
        for question in ({"config": "partitions: 7"}, {"nodes": str(nodes)}, {"nodes": []}, {"capacity": cores(-1)}):
            with pytest.raises(ServiceError) as refused:
                service.client.post("/whatif", question)
            assert refused.value.status == 400
