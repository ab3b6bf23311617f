"""Make reservations and claims through the API, and let time pass on hosts that stay up."""

from tests.support.cloud import CLAIMS

RESERVATIONS = "/api/v1/reservations"
# No host falls silent while a test moves the clock.
PATIENT = "[conductor]\nhost_grace_period = 31536000\n"


def reserve(by, count=1, start="in 1d", duration="2d", **more):
    body = {"count": count, "start": start, "duration": duration, **more}
    return by.call("POST", RESERVATIONS, body)


def claim(by, count=1, duration=None, **more):
    return by.call("POST", CLAIMS, {"count": count, "duration": duration, **more})


def made(response):
    assert response.status_code in (200, 201), response.text
    return response.json()


def refusal(response, status=409):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


def shown(cloud, reservation):
    return cloud.admin.get(f"{RESERVATIONS}/{reservation['uuid']}")


def cards(holder):
    return {card["device_uuid"] for card in holder["cards"]}
