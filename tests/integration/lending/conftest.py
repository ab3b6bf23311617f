"""`make test-lending`: an OpenStack lab and a cluster share two hosts. See lab/README.md."""

import json
import os
from contextlib import ExitStack, closing

import pytest

from kubelab import chart, client, services
from oslab.layout import HOSTS
from tests.integration.lending.fleet import Fleet
from tests.support.commands import Commands


def node(name):
    room = {"cpu": "64", "memory": "256Gi", "pods": "110"}
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room, "conditions": ready},
    }


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The server and the agents get the chart's accounts, and so its rights and no more."""
    folder, data = tmp_path_factory.mktemp("cluster"), tmp_path_factory.mktemp("data")
    (data / "cluster.json").write_text(json.dumps({"items": list(map(node, HOSTS))}))
    (data / "metrics.txt").touch()
    try:
        env = services.up(
            folder, int(os.environ.get("KUBERNETES_PORT_BASE", services.PORT_BASE)), data, 5
        )
        api = client.Http(env["LAB_KUBERNETES_URL"], env["LAB_ADMIN_TOKEN"], folder / "ca.crt")
        chart.install(folder, "server.enabled=false", "lending.enabled=true")
        for account in ("accelyard-reader", "accelyard-agent"):
            token = chart.token(api, account)
            client.write_kubeconfig(folder / account, api.url, folder / "ca.crt", token)
        yield api, folder
    finally:
        services.down(folder)


@pytest.fixture(scope="session")
def running(request, cluster, tmp_path_factory):
    lab = request.config.getoption("--lab")
    assert lab, "these tests need --lab DIR; `make test-lending` makes one"
    folder = tmp_path_factory.mktemp("accelyard")
    with ExitStack() as undo:
        commands = undo.enter_context(closing(Commands(folder)))
        yield Fleet(lab.resolve(), *cluster, folder, commands, undo)


@pytest.fixture
def fleet(running):
    """Each test begins and ends with every card at home."""
    running.wait_until_all_are_home()
    yield running
    assert running.checker.faults == []
    running.wait_until_all_are_home()
