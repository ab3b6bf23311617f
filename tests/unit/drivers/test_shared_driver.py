"""The driver that takes devices on the network from the configuration."""

from contextlib import closing

import pytest

from accelyard.model.errors import BadConfiguration
from tests.support.appliance import Appliance

LISTED = "[shared]\ndevices = Vault\n[shared_vault]\nresource_class = custom_crypto\n"


@pytest.mark.parametrize("form", ["tcp://127.0.0.1:{}", "127.0.0.1:{}", "https://127.0.0.1:{}/v1"])
def test_a_device_that_stops_answering_is_still_reported_with_the_cause(host, form):
    with closing(Appliance()) as appliance:
        config = f"{LISTED}endpoint = {form.format(appliance.endpoint.rpartition(':')[2])}\n"
        (up,) = host.find("shared_driver", config).devices
    (down,) = host.find("shared_driver", config).devices

    assert (up.address, up.host_driver_problem) == ("vault", None)
    assert "vault does not answer" in down.host_driver_problem
    assert down.deployables == up.deployables


@pytest.mark.parametrize(("endpoint", "answers"), [("rdma://up", True), ("rdma://a;b", False)])
def test_a_probe_command_gets_the_endpoint_as_one_word(host, endpoint, answers):
    config = f"{LISTED}endpoint = {endpoint}\nprobe_command = test {{endpoint}} = rdma://up\n"
    (device,) = host.find("shared_driver", config).devices
    assert (device.host_driver_problem is None) == answers


def test_the_cleaning_steps_for_a_hosts_own_cards_leave_it_alone(host):
    config = f"{LISTED}endpoint = x\nprobe_command = true\n[cleaning_custom_crypto]\nsteps = reset"
    (device,) = host.find("shared_driver", config).devices
    assert device.deployables[0].cleaning is None


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", r"needs \[shared\] devices"),
        (LISTED, r"\[shared_vault\] endpoint must be set"),
        (f"{LISTED}endpoint = vault.example.org", "has no host and port"),
        (f"{LISTED}endpoint = tcp://[::1:9000", "has no host and port"),
        (f"{LISTED}endpoint = tcp://me:secret@localhost:1", "which every holder would see"),
        (f"{LISTED}endpoint = localhost:1\nslots = 0", "slots"),
        (f"{LISTED}endpoint = localhost:1\ntype = box", "type: use one of"),
        (f"{LISTED}endpoint = localhost:1\nhosts = a b", "is not a host name"),
        ("[shared]\ndevices = a, A", "device a is reported 2 times"),
    ],
)
def test_a_mistake_stops_the_agent_and_names_the_option(host, config, cause):
    with pytest.raises(BadConfiguration, match=cause) as refusal:
        host.discovery("shared_driver", config)
    assert "secret" not in str(refusal.value)
