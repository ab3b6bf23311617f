import sys
from datetime import UTC, datetime, timedelta

import pytest

from accelyard.client import Client, Conflict, Invalid, Unauthenticated
from tests.support.hardware import address
from tests.support.waiting import wait_for

HOLDER = """
import os, sys
from accelyard.client import Client
with Client().claim(here=True) as claim:
    if not os.fork():
        sys.exit()
    os.wait()
    print(sorted({name.split(".")[1] for name in sys.modules if name.startswith("accelyard.")}))
    print(claim.state, flush=True)
    input()
"""


def test_a_block_holds_its_cards_and_gives_them_back_however_it_ends(lab):
    client, places = Client(lab.cloud.url, lab.token), []

    with pytest.raises(KeyError), client.claim(model="t4", duration=timedelta(hours=1)) as claim:
        assert (claim.host, claim.env["ACCELYARD_ADDRESSES"]) == ("a", address(1))
        assert [each.uuid for each in client.claims()] == [claim.uuid]
        client.extend(claim.uuid, "3h")
        wait_for(lambda: claim.expires_at > datetime.now(UTC) + timedelta(hours=2))
        with pytest.raises(Conflict, match="no room"), client.claim(wait=False):
            pass
        with pytest.raises(Conflict, match="has had no cards"):
            client.claim(timeout=0.2, on_wait=places.append).__enter__()
        raise KeyError

    assert (claim.state, claim.env, places[-1].place) == ("released", {}, 1)
    assert client.claims() == []
    with pytest.raises(Invalid), client.claim(min_memory="lots"):
        pass
    with pytest.raises(Unauthenticated):
        Client(lab.cloud.url, "wrong").claims()


def test_a_release_that_could_not_be_sent_is_sent_later(lab):
    block = Client(lab.cloud.url, lab.token).claim()
    block.__enter__()

    with lab.cloud.outage():
        block.__exit__(None, None, None)

    wait_for(lambda: lab.states() == ["released"])


def test_a_block_whose_process_dies_gives_its_cards_back(lab):
    process = lab.start(program=(sys.executable, "-c", HOLDER))
    assert lab.until(process.stdout, "active") == "['client', 'model']\nactive"
    lab.host.report()
    assert lab.states() == ["active"]  # Its forked child has left the block, and released nothing.

    process.kill()

    wait_for(lab.host.agent.report_faults)
    assert lab.states() == ["released"]
