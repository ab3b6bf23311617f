"""Other ways in which operators write the same credentials."""

import re

import pytest
import requests

from oslab.layout import PASSWORD
from tests.support.paths import REPOSITORY
from tests.support.waiting import closed_port

LOGIN = f"""\
auth_type = password
auth_url = https://keystone.example.org/v3
username = cyborg
password = {PASSWORD}
project_name = service
user_domain_name = Default
project_domain_name = Default
"""
# One login for all, and a token cache that is down.
SHARED = f"""\
[keystone_authtoken]
{LOGIN}
memcached_servers = 127.0.0.1:{closed_port()}
memcache_security_strategy = ENCRYPT
memcache_secret_key = key
[placement]
auth_section = keystone_authtoken
[nova]
auth_section = keystone_authtoken
"""


def from_the_manual():
    page = (REPOSITORY / "docs/how-to/openstack.md").read_text()
    text = re.search(r"```ini\n(.*?)```", page, re.DOTALL)[1]
    text = re.sub(r"(connection|host_ip) = .*", "", text)
    return text.replace("= accelyard", "= cyborg").replace("= secret", f"= {PASSWORD}")


@pytest.mark.parametrize("text", [from_the_manual(), SHARED], ids=["manual", "shared"])
def test_the_server_reaches_keystone_and_placement(lab, commands, tmp_path, text):
    text = text.replace("https://keystone.example.org/v3", lab.layout.auth_url)
    (file := tmp_path / "cyborg.conf").write_text(text)

    options = ("--config-file", file, "--state-dir", tmp_path, "--port", 0)
    server = commands.start("serve", "--demo-hosts", 1, *options)

    headers = {"X-Auth-Token": lab.admin.token}
    assert requests.get(f"{server.url}/v2/devices", headers=headers, timeout=30).status_code == 200
    server.wait_for_line("Waiting for Nova to create the resource provider host0000")
