"""The driver inside `serve --with-agent`, with no stand-in between it and the server."""

import json
from contextlib import closing

from tests.support.commands import Commands
from tests.support.kubelet import Kubelet
from tests.support.lender import NODE
from tests.support.plugins import executable
from tests.support.waiting import wait_for

# The server reads the real machine, so its card is one that no kernel driver knows.
HANDLE = {
    "type": "TEST_PCI",
    "info": {"domain": "00ff", "bus": "0c", "device": "0", "function": "0"},
}
DEPLOYABLE = {"name": "c1_one", "driver_name": "one", "resource_class": "PGPU", "handles": [HANDLE]}
CARD = {
    "address": "00ff:0c:00.0",
    "type": "GPU",
    "vendor": "1abc",
    "product_id": "0001",
    "model": "One",
    "deployables": [DEPLOYABLE],
}
DRIVER = f"""read -r call
case $call in
  *discover*) echo '{json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"devices": [CARD]}})}';;
  *) echo '{json.dumps({"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "no"}})}';;
esac"""


def test_a_server_lends_its_own_hosts_card_and_takes_it_back(tmp_path, cluster):
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", token="secret")
    state = ("--state-dir", tmp_path / "state")
    with closing(Kubelet()) as kubelet, closing(Commands(tmp_path)) as commands:
        (config := tmp_path / "server.conf").write_text(
            "[DEFAULT]\nhost = c1\n[agent]\nenabled_drivers = one\nlocal_socket = false\n"
            f"[driver_one]\ncommand = {executable(tmp_path / 'driver', DRIVER)}\n"
            f"[lending]\ncluster = research\nnode_name = {NODE}\nkubeconfig = {kubeconfig}\n"
            f"recall_delay = 0\n{kubelet.options()}"
        )

        def serve():
            server = commands.start(
                "serve", "--with-agent", "--port", 0, "--config-file", config, *state
            )
            assert server.url
            kubelet.register()
            return server

        def loan(*args):
            return commands.run("loan", *args, "--format", "json", *state)

        server = serve()
        asked = ("create", "--cluster", "research", "--count", "1", "--wait")
        made = json.loads(wait_for(lambda: loan(*asked).stdout, 60))
        (name,) = cluster.devices()
        devices = kubelet.prepare(claim := cluster.allocate("train", name))

        assert server.stop() == 0
        serve()
        assert kubelet.prepare(claim) == devices
        kubelet.unprepare(claim), cluster.end(claim)
        assert json.loads(loan("recall", made["uuid"], "--wait").stdout)["state"] == "ended"
        assert "research/alpha" in commands.output("usage", *state)
