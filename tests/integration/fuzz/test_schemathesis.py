"""Made-up requests for every route of the OpenAPI document, on a server that has real things."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from accelyard.api.routes import ROUTES
from accelyard.simulation import cards
from accelyard.simulation.images import gbs
from accelyard.simulation.machine import T4
from tests.support.fpga import ask_to_program
from tests.support.hardware import address
from tests.support.kubernetes_objects import container, gpu_node, pod

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"


@pytest.mark.parametrize("who", ["names_made_up", "names_real", "agent"])
def test_no_request_gets_a_5xx_or_an_answer_of_another_shape(follow, tmp_path, who):
    cluster = follow(alone=False)
    cloud = cluster.cloud
    cluster.put(
        gpu_node("k", "GPU-0"),
        pod("p", "k", containers=[container()], allocated="GPU-0,NVIDIA,1,1:;"),
    )
    host = cloud.add_host(config="enabled_drivers = intel_fpga_driver, nvidia_gpu_driver")
    cards.intel_fpga(host.machine, address(1))
    for bus in (2, 3):
        cards.nvidia(host.machine, address(bus), T4)
    host.report()
    cloud.settle()
    cloud.boot(host, 2)
    real = {"device": f"a:{address(1)}", "host": "a", "name": "PGPU"}
    real |= {"claim": cloud.claim(duration="1h").json()["uuid"]}
    real |= {"uuid": ask_to_program(cloud, host, gbs()).json()["uuid"]}
    token = cloud.admin.headers["X-Auth-Token"]
    document = cloud.admin.get("/api/v1/openapi.json")
    assert set(document["paths"]) == {r.path for r in ROUTES if r.path.startswith("/api/")}
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    selection = ["--exclude-path-regex", "/agent/work$"]  # A poll waits for as long as it asks.
    if who != "names_made_up":
        lines = (f'"path.{name}" = "{value}"' for name, value in real.items())
        (tmp_path / "schemathesis.toml").write_text("\n".join(["[parameters]", *lines]))
    if who == "agent":
        token = (host.folder / "agent-a.credential").read_text().strip()
        selection += ["--include-path-regex", "/agent/"]

    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"),
            *("--url", cloud.url, "--header", f"X-Auth-Token: {token}", "--checks", CHECKS),
            *(
                "--max-examples",
                os.environ.get("EXAMPLES", "40"),
                "--seed",
                "1",
                "--phases",
                "coverage,fuzzing",
                *selection,
            ),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=900,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    print(summary := re.search(r"(\d+) generated.*", done.stdout))
    assert int(summary[1]) > 100
