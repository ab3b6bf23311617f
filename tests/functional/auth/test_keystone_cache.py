"""What is remembered of a token that Keystone has checked."""

from contextlib import closing

import pytest

from accelyard.auth.identity import Credentials
from accelyard.auth.keystone import KeystoneIdentity
from accelyard.config.files import Config
from accelyard.model.errors import Unauthenticated
from tests.support.fake_keystone import FakeKeystone

LISTING = Credentials("token", "", "GET", "/v2/devices")
DELETING = LISTING._replace(method="DELETE", path="/v2/device_profiles/a")


@pytest.fixture
def keystone():
    with closing(FakeKeystone(("public", "One", "http://127.0.0.1/v2"))) as keystone:
        yield keystone


@pytest.fixture
def identity(keystone, tmp_path):
    (file := tmp_path / "a.conf").write_text(keystone.config)
    return KeystoneIdentity(Config([file]))


def test_one_check_serves_every_call_with_the_same_tokens(identity):
    assert identity.may_wait(LISTING)

    identity.identify(LISTING)

    assert not identity.may_wait(DELETING)
    assert identity.may_wait(LISTING._replace(service_token="other"))


def test_a_token_with_access_rules_is_checked_for_each_call(keystone, identity):
    rule = {"service": "accelerator", "method": LISTING.method, "path": LISTING.path}
    credential = {"application_credential": {"id": "c", "access_rules": [rule]}}
    usual = keystone.answer
    keystone.answer = lambda endpoints: {"token": usual(endpoints)["token"] | credential}

    assert identity.identify(LISTING).user_id == "u"

    assert not identity.may_wait(LISTING)
    with pytest.raises(Unauthenticated):
        identity.identify(DELETING)
