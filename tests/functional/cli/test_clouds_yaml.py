"""Client commands sign in with clouds.yaml, and never show what is in it."""

import os

import pytest

from accelyard.client.openstack_login import sign_in
from accelyard.model.errors import BadConfiguration

URL = "http://127.0.0.1:1"
CLOUDS = f"""\
clouds:
  east:
    auth_type: admin_token
    auth: {{endpoint: "{URL}"}}
"""
SECURE = "clouds: {east: {auth: {token: hunter2}}}"


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OS_CLOUD", "east")
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(tmp_path / "clouds.yaml"))
    monkeypatch.setenv("OS_CLIENT_SECURE_FILE", str(tmp_path / "secure.yaml"))

    def write(clouds, secure=SECURE):
        (tmp_path / "clouds.yaml").write_text(clouds, encoding="utf-8")
        (tmp_path / "secure.yaml").write_text(secure, encoding="utf-8")

    return write


@pytest.mark.parametrize(
    ("clouds", "verify"),
    [
        (CLOUDS, True),
        ("\ufeff" + CLOUDS.replace("\n", "\r\n"), True),
        (CLOUDS + "    verify: false", False),
        (CLOUDS + "    insecure: true", False),
        (CLOUDS + "    cacert: /etc/ca.crt", "/etc/ca.crt"),
    ],
    ids=["plain", "windows", "verify", "insecure", "cacert"],
)
def test_a_cloud_is_put_together_from_both_files(write_files, clouds, verify):
    write_files(clouds)
    login = sign_in("")
    assert (login.url, login.token(), login.verify) == (URL, "hunter2", verify)


@pytest.mark.parametrize(
    ("clouds", "secure", "cause"),
    [
        ("clouds: {east: {auth: {password: *hunter2}}}", SECURE, "clouds.yaml is not valid YAML"),
        (CLOUDS, "clouds: {east: {auth: {token: !hunter2 }}}", "secure.yaml is not valid YAML"),
        ("hunter2", SECURE, "Cannot read the cloud 'east'"),
        ("clouds: [hunter2]", SECURE, "Cannot read the cloud 'east'"),
        ("clouds: {east: hunter2}", "clouds: {}", "Cannot read the cloud 'east'"),
        (CLOUDS + "    note: '{hunter2}'", SECURE, "Cannot read the cloud 'east'"),
        ("clouds: {west: {}}", "clouds: {}", "which no clouds.yaml has"),
        ("clouds: {east: {auth: {password: hunter2}}}", "clouds: {}", "auth_url"),
    ],
)
def test_a_bad_file_is_an_error_that_shows_no_secret(write_files, caplog, clouds, secure, cause):
    write_files(clouds, secure)
    with pytest.raises(BadConfiguration, match=cause) as caught:
        sign_in("")
    assert "hunter2" not in str(caught.value) + caplog.text


def test_an_openrcs_variables_need_no_file(write_files, monkeypatch):
    write_files("not read")
    monkeypatch.delenv("OS_CLOUD")
    for name, value in {"AUTH_TYPE": "admin_token", "ENDPOINT": URL, "TOKEN": "secret"}.items():
        monkeypatch.setenv(f"OS_{name}", value)
    login = sign_in("")
    assert (login.url, login.token(), login.verify) == (URL, "secret", True)
