"""The declared options agree with the code that reads them, the sample and the manual."""

import ast
import re
from pathlib import Path

import pytest
from oslo_config import types
from typer.testing import CliRunner

from accelyard.agent.discovery import Discovery
from accelyard.auth.policy import Policy
from accelyard.cli.main import app
from accelyard.config import options
from accelyard.config.clusters import read_clusters
from accelyard.config.dashboard import own_port
from accelyard.config.files import Config
from accelyard.config.health import read_health
from accelyard.config.lending import read_lending
from accelyard.config.notify import NotifySettings
from accelyard.config.rpc import read_rpc
from accelyard.config.settings import AgentSettings, ServerSettings, database_url, report_interval
from accelyard.config.work import WorkSettings
from accelyard.drivers.plugins.registry import BUILT_IN
from tests.support.paths import REPOSITORY

# keystoneauth's and keystonemiddleware's, which our code looks at too.
LIBRARIES = {
    *("auth_section", "auth_type", "auth_plugin", "auth_url", "auth_uri", "www_authenticate_uri"),
    *("cafile", "certfile", "keyfile", "insecure", "region_name"),
}
DECLARED = [(section, option) for section in options.SECTIONS for option in section.options]
FEATURES = f"""
[DEFAULT]
transport_url = rabbit://127.0.0.1
[agent]
enabled_drivers = {", ".join(BUILT_IN)}, acme
[lending]
cluster = lab
[driver_acme]
command = true
[shared]
devices = vault
[shared_vault]
endpoint = 127.0.0.1:9000
resource_class = CUSTOM_CRYPTO
[gpu_devices]
enabled_vgpu_types = nvidia-223
[vgpu_nvidia-223]
device_addresses = 0000:3b:00.0
[cleaning_pgpu]
steps = reset
[recovery_pgpu]
timeout = 60
[notify]
holder_url = mailto://127.0.0.1
user_addresses = ann:ann@example.org
[kubernetes]
clusters = a
[kubernetes_a]
prometheus_url = http://127.0.0.1
"""


def printed(*argv):
    return CliRunner().invoke(app, ["config", *argv], catch_exceptions=False).stdout


def load(folder, *texts):
    files = [folder / f"{n}.conf" for n in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    return Config(files)


def settings(config):
    readers = (ServerSettings.read, AgentSettings.read, WorkSettings.read, read_clusters, read_rpc)
    more = (report_interval(config), database_url(config, Path()), own_port(config, 6666))
    return [*(read(config) for read in readers), *more]


def is_reader(call):
    return re.search(r"(config|options)\.(text|flag|number|words|repeated|get)$", ast.unparse(call))


def literal_reads():
    """The section, if it is a literal too, and the name of each option that the source reads."""
    for path in (REPOSITORY / "src").rglob("*.py"):
        if path.name in ("nova_config.py", "openstack_login.py"):  # They read others' options.
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(call, [section, ast.Constant(str(name)), *_]) if is_reader(call):
                    yield getattr(section, "value", None), name


def test_the_manual_has_todays_tables():
    page = (REPOSITORY / "docs/reference/configuration.md").read_text(encoding="utf-8")
    assert page.partition("-->\n\n")[2] == printed("reference"), "run: make reference"


def test_the_options_that_are_read_are_those_that_are_declared(tmp_path):
    tls = f"[api]\nenable_ssl_api = true\n[ssl]\ncert_file = {tmp_path / '0.conf'}"
    config = load(tmp_path, FEATURES, tls)
    settings(config)
    Policy(config)
    NotifySettings.read(config)
    read_health(config)
    read_lending(config, tmp_path)
    Discovery(AgentSettings.read(config), config, tmp_path)
    reads = {(s, n) for s, n in (*config.looked_up, *literal_reads()) if n not in LIBRARIES}
    reads = {read for read in reads if read[1] != "sql_connection"}  # Told under `connection`.

    def matches(section, option, section_name, name):
        return option.name == name and (section_name is None or section.matches(section_name))

    assert [read for read in reads if not any(matches(*pair, *read) for pair in DECLARED)] == []
    assert [pair for pair in DECLARED if not any(matches(*pair, *read) for read in reads)] == []


def test_a_number_that_is_left_empty_has_its_default(tmp_path):
    empty = "".join(
        f"[{section.name}]\n{option.name} =\n"
        for section, option in DECLARED
        if isinstance(option.type, types.Integer) and "<" not in section.name
    )
    assert settings(load(tmp_path, FEATURES, empty)) == settings(load(tmp_path, FEATURES))


def test_the_sample_sets_nothing_until_it_is_uncommented(tmp_path):
    sample = printed("sample")
    assert settings(load(tmp_path, sample)) == settings(Config())
    assert load(tmp_path, sample).written == []

    text = re.sub("<.*?>", "a", re.sub(r"(?m)^#(?=\S)", "", sample))
    written = {options.find(section, name) for _, section, name in load(tmp_path, text).written}
    assert written - {None} == {option for _, option in DECLARED}
    assert "None" not in sample and "sample default" not in sample


@pytest.mark.parametrize(
    ("only", "own", "other"), [("server", "api", "agent"), ("agent", "nvme", "api")]
)
def test_a_sample_for_one_program_leaves_the_others_sections_out(only, own, other):
    lines = printed("sample", "--only", only).splitlines()
    assert (f"[{own}]" in lines, f"[{other}]" in lines, "#debug = false" in lines) == (
        True,
        False,
        True,
    )
