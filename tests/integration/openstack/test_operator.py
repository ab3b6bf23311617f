"""Claims and the doctor, beside real Nova and Placement."""

import json
import time
from functools import partial

import pytest

from accelyard.model.names import provider_uuid
from oslab.client import ApiError, request
from tests.support.cloud import ARQS, all_at_once, operations
from tests.support.hardware import address
from tests.support.waiting import wait_for

FAKE = {"resources:FPGA": "1", "trait:CUSTOM_FAKE_DEVICE": "required"}
NO_DOCTOR_DELAY = "[conductor]\ndoctor_patience = 0\nplacement_audit_interval = 3600\n"


def call(lab, method, path, body=None, server=None):
    url = f"{(server or lab.server).url}/api/v1{path}"
    return request(method, url, body, {"X-Auth-Token": lab.admin.token})[0]


def allocations(lab, consumer):
    return lab.admin.get("placement", f"/allocations/{consumer}")["allocations"]


@pytest.fixture
def restart(lab, tmp_path):
    """Stops the server, does something meanwhile, and starts one whose doctor does not wait."""
    (file := tmp_path / "hasty.conf").write_text(NO_DOCTOR_DELAY)

    def run(meanwhile):
        lab.server.stop()
        try:
            meanwhile()
        finally:
            lab.server = lab.start_server("--config-file", file)
            assert lab.server.url

    yield run
    lab.server.stop()
    lab.server = lab.start_server()
    assert lab.server.url


def test_claims_that_race_novas_boots_never_share_a_handle(lab, tenant):
    profile = tenant.profile(group := {"resources:CUSTOM_NIC": "1"})

    def claim(delay):
        time.sleep(delay)  # Across the time in which Nova schedules and binds.
        try:
            return call(lab, "POST", "/claims", {"profile": profile})
        except ApiError as error:
            assert error.status == 409, error
        return None

    def release(claims, instances):
        for claim in claims:
            call(lab, "DELETE", f"/claims/{claim['uuid']}")
        for instance in instances:
            tenant.delete(instance)
        wait_for(lambda: len(lab.offering("CUSTOM_NIC:1")) == 4)

    for start in (0, 0.6, 1.2):
        racers = [partial(claim, start + n * 0.4) for n in range(4)]
        ended = all_at_once(*racers, *[partial(tenant.boot, group)] * 4)
        claims, instances = list(filter(None, ended[:4])), ended[4:]
        # Placement may grant one port to two who ask at once. Then a bind is refused, so a
        # VM that lost is in ERROR for either cause.
        active = [instance for instance in instances if instance["status"] == "ACTIVE"]
        bound = [
            arq
            for instance in instances
            for arq in tenant.arqs(instance)
            if arq["state"] == "Bound"
        ]
        allocated = [bool(allocations(lab, claim["uuid"])) for claim in claims]
        release(claims, instances)

        print(f"{len(claims)} claims and {len(active)} VMs won")
        assert sorted(arq["instance_uuid"] for arq in bound) == sorted(s["id"] for s in active)
        handles = [(claim["host"], claim["cards"][0]["handle_uuid"]) for claim in claims]
        handles += [(arq["hostname"], arq["attach_handle_uuid"]) for arq in bound]
        assert len(set(handles)) == len(handles) == 4
        assert all(allocated)

    first = tenant.boot(group)
    claims = [claim(0) for _ in range(4)]
    last = tenant.boot(group)
    release(filter(None, claims), [first, last])
    assert [first["status"], *map(bool, claims)] == ["ACTIVE", True, True, True, False]
    assert "No valid host" in last["fault"]["message"]


def test_the_doctor_finds_each_planted_fault_and_frees_no_live_vms_card(
    lab, tenant, restart, commands, monkeypatch, tmp_path
):
    deleted, shelved, live = (tenant.boot(FAKE) for _ in range(3))
    running = tenant.boot({"resources:VGPU": "1"})  # The fake hypervisor opens nothing.
    wanted = {"device_profile_name": tenant.profile(FAKE)}
    (unbound,) = tenant.client.call("accelerator", "POST", "/accelerator_requests", wanted)["arqs"]

    (arq,) = tenant.arqs(shelved)
    tenant.client.call("compute", "POST", f"/servers/{shelved['id']}/action", {"shelve": None})
    wait_for(lambda: not (allocations(lab, shelved["id"]) or tenant.arqs(shelved)), seconds=90)
    # As an offload that forgot its requests would have left it.
    (left,) = tenant.client.call("accelerator", "POST", "/accelerator_requests", wanted)["arqs"]
    patch = {left["uuid"]: operations(arq["hostname"], arq["device_rp_uuid"], shelved["id"])}
    tokens = {"X-Auth-Token": tenant.client.token, "X-Service-Token": lab.login("nova").token}
    request("PATCH", lab.server.url + ARQS, patch, tokens)

    restart(lambda: tenant.delete(deleted))
    lab.admin.call("placement", "DELETE", f"/allocations/{live['id']}")
    port = f"compute2_{address(2, 4)}"
    edited = f"/resource_providers/{provider_uuid(port)}"
    time.sleep(3)  # The audit at start would repair it.
    generation = lab.admin.get("placement", edited)["generation"]
    inventories = {
        "resource_provider_generation": generation,
        "inventories": {"CUSTOM_NIC": {"total": 9}},
    }
    lab.admin.call("placement", "PUT", f"{edited}/inventories", inventories)
    wait_for(lambda: not (tenant.arqs(deleted) or tenant.arqs(shelved)))  # It needs no doctor.
    safe = {port: "provider_drift", unbound["uuid"]: "never_bound"}
    unsafe = {live["id"]: "no_allocation", running["id"]: "not_attached"}
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(lab.folder / "clouds.yaml"))
    monkeypatch.setenv("OS_CLOUD", "admin")

    def doctor(*options):
        done = commands.run("doctor", "--format", "json", *options)
        report = json.loads(done.stdout)
        assert (done.returncode, report["not_checked"]) == (1, {})
        return {
            f["subject"]: f["kind"] for f in report["findings"] if f["subject"] in safe | unsafe
        }

    assert doctor() == doctor("--fix") == safe | unsafe
    assert doctor() == unsafe
    assert [len(tenant.arqs(each)) for each in (live, running)] == [1, 1]

    # To a user of another project, Nova says 404 of a live VM.
    (file := tmp_path / "member.conf").write_text(
        f"{NO_DOCTOR_DELAY}[nova]\nusername = beta-member\nproject_name = beta"
    )
    replica = commands.start(
        "serve", "--port", 0, "--config-file", lab.folder / "cyborg.conf", "--config-file", file
    )
    assert "403" in call(lab, "POST", "/doctor/fix", server=replica)["not_checked"]["nova"]
    assert [len(tenant.arqs(instance)) for instance in (live, running)] == [1, 1]
