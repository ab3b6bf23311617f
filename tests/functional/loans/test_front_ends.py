"""Loans at the command line and on the dashboard, and with the agent's real DRA driver."""

import json
from contextlib import closing

from accelyard.agent.lending.lender import Lender
from accelyard.config.files import Config
from accelyard.config.lending import read_lending
from tests.support.dra_cluster import DraCluster
from tests.support.hardware import address
from tests.support.kubelet import Kubelet
from tests.support.lender import plug_gpu
from tests.support.loans import lend, lending_host, recalled, shown, states
from tests.support.pages import Visitor
from tests.support.reservations import made
from tests.support.waiting import wait_for


def test_the_commands_name_the_pods_that_a_recall_waits_for(make_cloud, commands, monkeypatch):
    cloud = make_cloud(alone=True)
    a = lending_host(cloud)
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.token("admin"))
    create = ("loan", "create", "--cluster", "research", "--count", "2", "--for", "7d")

    assert "a:0000:02:00.0" in commands.output(*create)
    assert commands.run(*create).returncode == 5
    (loan,) = json.loads(commands.output("loan", "list", "--format", "json"))
    a.say("lent", 1, pod="vision/train")
    said = commands.error("loan", "recall", loan["uuid"][:8], "--timeout", "1s")
    assert "still waits for vision/train" in said
    a.say("returned")
    assert "ended" in commands.output("loan", "recall", loan["uuid"], "--wait")


def test_the_dashboard_makes_shows_and_recalls_a_loan(make_cloud):
    cloud = make_cloud(alone=True)
    a, admin = lending_host(cloud), Visitor(cloud.url, token=cloud.token("admin"))
    assert "2 such cards" in admin.send("new-loan", cluster="research", count="3").text
    assert "whole number" in admin.send("new-loan", cluster="research", count="x").text
    page = admin.send("new-loan", cluster="research", count="2", duration="3 days")
    path = page.url.partition("/ui/")[2].partition("?")[0]
    a.say("lent"), a.say("lent", 1, pod="vision/<b>train")
    assert admin.read(path.replace("loans", "workloads")).url.endswith(path)
    for other in (
        "workloads",
        "usage",
        "events",
        "hosts/a",
        f"devices/{cloud.device(a.host)['uuid']}",
    ):
        assert admin.read(other)

    assert "Tick each card" in admin.send(f"{path}/recall").text
    page = admin.send(f"{path}/recall", card="a:pci-0000-01-00-0")
    assert "waits for 1 pod" in page.text and "<b>train" not in page.html
    assert [order.recall for order in a.hear().values()] == [True, False]
    assert "Waits for vision/" in admin.read("loans").rows("Loans")[0][2]
    member = Visitor(cloud.url, token=cloud.token("member"))
    assert [member.open(each).status for each in ("loans", path, "new-loan")] == [200, 404, 403]


def test_the_real_driver_gives_a_card_to_a_pod_and_back_to_a_vm(cloud, tmp_path):
    with closing(DraCluster("a")) as cluster, closing(Kubelet()) as kubelet:
        kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", token="secret")
        section = f"[lending]\ncluster = research\nnode_name = a\nkubeconfig = {kubeconfig}\n"
        host = cloud.add_host(config=f"{section}recall_delay = 0\n{kubelet.options()}")
        host.tools.install("tee", "nvidia-smi")
        plug_gpu(host.machine, address(1))
        settings = read_lending(Config([host.folder / "agent.conf"]), host.machine.root)
        with closing(Lender(settings, host.discovery, host.folder)) as lender:
            host.agent._lender = lender
            lender.start(host.agent.report)
            kubelet.register(), host.report(), cloud.settle()

            loan = made(lend(cloud))
            host.work()
            wait_for(lambda: states(cloud, loan) == {"a1": "idle"}, 60)
            pod = cluster.allocate("train", *cluster.devices())
            kubelet.prepare(pod), host.report()
            assert recalled(cloud, loan)["waiting_for"] == ["alpha/train"]
            host.work()
            assert cloud.bind(cloud.request(), host).status_code == 409

            kubelet.unprepare(pod), cluster.end(pod)
            wait_for(lambda: shown(cloud, loan)["state"] == "ended", 60)
            host.work()
            assert not cluster.devices() and cloud.device(host)["kernel_driver"] == "vfio-pci"
            assert cloud.boot(host)["state"] == "Bound"
