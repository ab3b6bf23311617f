"""Cyborg's two access faults. Numbered as in CONTRIBUTING.md."""

import re

import pytest

from accelyard.api.route import AGENT, PUBLIC
from accelyard.api.routes import ROUTES
from accelyard.auth.policy import ACTIONS
from tests.support.cloud import ARQS, User, fault, new_uuid, operations

UNBIND = [{"op": "remove", "path": "/hostname"}]


def test_case_10_another_project_sees_and_changes_nothing(cloud):
    arq = cloud.boot(cloud.add_host(gpus=1))
    other = cloud.user("manager", "beta", via_nova=True)
    by_instance, by_uuid = f"{ARQS}?instance={arq['instance_uuid']}", f"{ARQS}/{arq['uuid']}"

    assert other.get(ARQS) == other.get(by_instance) == {"arqs": []}
    assert other.call("GET", by_uuid).status_code == 404
    assert other.call("DELETE", by_uuid).status_code == 404
    assert other.call("PATCH", ARQS, {arq["uuid"]: UNBIND}).status_code == 404
    assert other.call("DELETE", by_instance).status_code == 204
    (device,) = other.get("/api/v1/devices")["devices"]
    assert (device["allocated"]["slots"], device["holders"]) == (1, [])

    assert cloud.arqs() == cloud.alpha.get(ARQS)["arqs"] == [arq]


@pytest.mark.parametrize("role", ["member", "admin", "service"])
@pytest.mark.parametrize("second_token", [None, "admin"])
def test_case_10_only_a_service_binds_unbinds_and_deletes_what_is_bound(cloud, role, second_token):
    host = cloud.add_host(gpus=2)
    arq, spare = cloud.boot(host), cloud.request()
    user = User(cloud, cloud.token(role), second_token and cloud.token(second_token))

    for answer in (
        cloud.bind(spare, host, 2, by=user),
        user.call("PATCH", ARQS, {arq["uuid"]: UNBIND}),
        user.call("DELETE", f"{ARQS}?arqs={spare},{arq['uuid']}"),
        user.call("DELETE", f"{ARQS}?instance={arq['instance_uuid']}"),
    ):
        assert answer.status_code == 403
        assert "requires a service token" in fault(answer)

    assert user.call("DELETE", f"{ARQS}/{spare}").status_code == 204
    assert cloud.arqs() == [arq]


def test_case_10_only_an_admin_names_the_project(cloud):
    host, arq = cloud.add_host(gpus=1), cloud.request()
    body = {arq: operations("a", host.provider(), new_uuid(), project_id="beta")}

    assert cloud.alpha.call("PATCH", ARQS, body, version="2.1").status_code == 403
    assert cloud.admin.call("PATCH", ARQS, body).status_code == 406
    assert cloud.admin.call("PATCH", ARQS, body, version="2.1").status_code == 202
    assert cloud.arq(arq)["project_id"] == "beta"


def test_case_10_an_arq_with_no_project_is_for_admins_alone(cloud):
    arq = cloud.request()
    orphan = "UPDATE accelyard_arqs SET project_id = NULL"
    cloud.service.db.write(lambda conn: conn.exec_driver_sql(orphan))

    assert cloud.alpha.get(ARQS) == {"arqs": []}
    assert cloud.alpha.call("GET", f"{ARQS}/{arq}").status_code == 404
    assert cloud.arq(arq)["project_id"] is None


def _allowed(cloud, user):
    """The rules of the routes that let the user in."""
    passed = set()
    # The route that revokes the caller's own token comes last.
    for route in sorted(ROUTES, key=lambda route: route.path.endswith("/whoami/token")):
        answer = user.call(route.method, re.sub(r"{\w+}", new_uuid(), route.path))
        assert answer.status_code < 500
        if answer.status_code not in (401, 403):
            passed.add(route.access.removeprefix("cyborg:"))
    return passed


def _rules(pattern):
    return {rule.removeprefix("cyborg:") for rule in ACTIONS if re.search(pattern, rule)}


READ = {"device_profile:get_all", "device_profile:get_one", "arq:get_all", "arq:get_one"}
READ |= _rules("accelyard:(capacity|claim|quota|reservation|loan|hold|usage|openapi):get")
READ |= _rules("user:get_self")
GIVE_BACK = _rules("accelyard:(claim|reservation):delete")
WRITE = {"arq:create", "arq:update", "arq:delete"}
HARDWARE = _rules(":(device|deployable|attribute|host|work|cluster|fault|event|metrics|user):get")


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        (None, set()),
        ("reader", READ),
        ("member", READ | WRITE | GIVE_BACK),
        ("manager", READ | WRITE | GIVE_BACK | HARDWARE),
        ("service", WRITE | {"accelyard:agent:enrol"}),
        ("admin", _rules("")),
    ],
)
def test_case_11_each_role_passes_exactly_its_own_routes(cloud, role, expected):
    assert _allowed(cloud, cloud.user(role)) == expected | {PUBLIC}


def test_case_11_every_route_has_a_rule_and_is_closed_without_a_token(cloud):
    assert {route.access for route in ROUTES} == {*ACTIONS, PUBLIC, AGENT}
    assert {route.path for route in ROUTES if route.access == PUBLIC} == {"/", "/v2", "/healthz"}
    assert _allowed(cloud, User(cloud, None)) == {PUBLIC}
    assert _allowed(cloud, User(cloud, "ay_made_up")) == {PUBLIC}


def test_case_11_an_agents_tokens_work_only_on_their_own_routes(make_cloud):
    cloud = make_cloud("[oslo_policy]\nenforce_new_defaults = false")
    credential = (cloud.add_host(gpus=1).folder / "agent-a.credential").read_text().strip()

    assert _allowed(cloud, User(cloud, cloud.join_token)) == {PUBLIC, "accelyard:agent:enrol"}
    assert _allowed(cloud, User(cloud, credential)) == {PUBLIC, AGENT}
    # The old defaults, when asked for: any role may do what is not for admins.
    old = {rule for rule in READ | WRITE | HARDWARE if not rule.startswith("accelyard")}
    assert _allowed(cloud, cloud.user(None)) == old | {PUBLIC}
