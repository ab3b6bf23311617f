"""Nova, Glance and Placement as they are deployed. The OpenStack lab has the real ones."""

import hashlib
import json
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from accelyard.config.files import Config
from accelyard.model.errors import Conflict, NotFound, Unavailable
from accelyard.openstack.glance import Glance
from accelyard.openstack.nova import Nova, bound_event
from accelyard.simulation import cards
from tests.support.cloud import new_uuid
from tests.support.hardware import address, card
from tests.support.neighbours import FakeNova
from tests.support.waiting import free_port


def answer_as_novas_root(nova, versions):
    """Below the root, a path without a version gets a list of choices."""
    usual = nova.answer

    def answer(method, path, query, body, version):
        if path.startswith("/v2.1/"):
            return usual(method, path.removeprefix("/v2.1"), query, body, version)
        # Behind a proxy, Nova may know nothing of the address that it was called at.
        listed = [
            {"id": version, "status": "CURRENT", "links": [{"rel": "self", "href": f"/{version}/"}]}
            for version in versions
        ]
        return (200, {"versions": listed}) if path in ("", "/") else (300, {"choices": listed})

    nova.answer = answer


def test_bind_events_reach_a_nova_whose_endpoint_names_no_version(cloud):
    answer_as_novas_root(cloud.nova, ["v2.0", "v2.1"])
    arq = cloud.boot(cloud.add_host(gpus=1))
    cloud.settle()
    assert cloud.nova.statuses == {arq["uuid"]: "completed"}


@pytest.mark.parametrize("reply", [(300, {}), (304, None), (200, {"versions": []}), (204, None)])
def test_a_bind_event_is_kept_until_nova_itself_has_taken_it(cloud, reply):
    usual, cloud.nova.answer = cloud.nova.answer, lambda *_: reply
    arq = cloud.boot(cloud.add_host(gpus=1))
    with suppress(Unavailable):
        cloud.settle()

    cloud.nova.answer = usual
    cloud.settle()
    assert cloud.nova.statuses == {arq["uuid"]: "completed"}


def test_a_trait_that_placement_lacks_is_left_out_until_it_has_it(make_cloud):
    cloud = make_cloud("[conductor]\ndoctor_patience = 0")
    usual, lacked = cloud.placement.answer, {"HW_NVME_CES"}

    def as_an_older_one(method, path, query, body, version):
        if method == "PUT" and lacked.intersection((body or {}).get("traits", ())):
            return 400, {"errors": [{"detail": "No such trait HW_NVME_CES"}]}
        status, answer = usual(method, path, query, body, version)
        if path == "/traits":
            answer = {"traits": sorted(set(answer["traits"]) - lacked)}
        return status, answer

    cloud.placement.answer = as_an_older_one
    host = cloud.add_host()
    host.send(card("a", traits=("HW_NVME_CES", "CUSTOM_FAST")))
    cloud.settle()
    assert cloud.placement.inventories(host.deployable()) == {"PGPU": (1, 0)}
    assert cloud.placement.provider(host.deployable())["traits"] == {"OWNER_CYBORG", "CUSTOM_FAST"}
    assert not cloud.problems(host)
    # A lab's Placement may have other servers' providers.
    assert cloud.admin.get("/api/v1/doctor")["counts"].keys() <= {"provider_orphan"}

    lacked.clear()
    cloud.settle()
    assert "HW_NVME_CES" in cloud.placement.provider(host.deployable())["traits"]


class GlanceForAnAdmin(BaseHTTPRequestHandler):
    """It lists every project's images, two to a page."""

    def do_GET(self):
        url, images = urlsplit(self.path), self.server.images
        query, parts = dict(parse_qsl(url.query)), url.path.split("/")[3:]
        status, body = 200, {}
        if self.headers["X-Auth-Token"] == "expired" and self.headers["X-Service-Token"] != "ours":
            status = 401
        elif not parts:
            every = query.get("visibility") == "all"
            visible = [listed for listed in images if every or listed["visibility"] != "community"]
            start = [None, *(listed["id"] for listed in visible)].index(query.get("marker"))
            body = {"images": visible[start : start + 2], "next": visible[start + 2 :] and "more"}
        elif not parts[1:]:
            (body,) = (listed for listed in images if listed["id"] == parts[0])
        elif parts[1] == "members":
            (image,) = (candidate for candidate in images if candidate["id"] == parts[0])
            body = {"status": image["members"].get(parts[2])}
            status = 200 if body["status"] else 404
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def image(owner, visibility, **members):
    facts = {"status": "active", "size": 5, "checksum": hashlib.md5(b"image").hexdigest()}
    return {"id": new_uuid(), "owner": owner, "visibility": visibility, "members": members, **facts}


@pytest.fixture
def glance():
    server = HTTPServer(("127.0.0.1", 0), GlanceForAnAdmin)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    server.section = f"[glance]\nauth_type = admin_token\ntoken = ours\nendpoint = {url}\n"
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def client(glance, tmp_path):
    (file := tmp_path / "glance.conf").write_text(glance.section)
    return Glance(Config([file]), "glance", as_user=True)


def test_a_users_token_that_has_expired_still_finds_its_image(glance, client):
    glance.images = [wanted := image("alpha", "private")]
    assert client.find(wanted["id"], "expired").image.uuid == wanted["id"]


def test_a_claim_finds_its_function_in_a_community_image(glance, make_cloud):
    glance.images = [image("beta", "community")]
    cloud = make_cloud(glance.section, alone=True)
    host = cloud.add_host(config="enabled_drivers = intel_fpga_driver")
    host.tools.install()
    cards.intel_fpga(host.machine, address(1))
    host.report()
    cloud.add_profile("nlb", {"resources:FPGA": "1", "accel:function_id": new_uuid()})
    answer = cloud.admin.call("POST", "/api/v1/claims", {"profile": "nlb"})
    assert answer.status_code == 201, answer.text


def test_an_admins_token_finds_only_the_functions_that_the_project_has(glance, client):
    def search(*images):
        glance.images = images
        return client.find_function("f", "an admin's", "alpha").image.uuid

    hidden = [
        image("beta", "private"),
        image("beta", "shared"),
        image("beta", "shared", alpha="pending", gamma="accepted"),
    ]
    community = image("beta", "community")
    for wanted in (
        image("alpha", "private"),
        image("beta", "public"),
        image("beta", "shared", alpha="accepted"),
    ):
        assert search(*hidden, community, wanted) == wanted["id"]
    assert search(*hidden, community) == community["id"]
    with pytest.raises(NotFound, match="this project sees 0"):
        search(*hidden)
    with pytest.raises(Conflict, match="this project sees 2"):
        search(image("alpha", "private"), *hidden, image("beta", "public"))


def test_calls_go_through_the_proxy_that_the_environment_names(tmp_path, monkeypatch):
    unreachable = f"http://127.0.0.1:{free_port()}"
    file = tmp_path / "a.conf"
    file.write_text(f"[nova]\nauth_type = none\nendpoint_override = {unreachable}\n")
    with closing(FakeNova()) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY")
        nova = Nova(Config([file]))

        for arq in ("a", "b"):
            nova.send_events([bound_event("vm", arq, bound=True)])

        assert proxy.statuses == {"a": "completed", "b": "completed"}
