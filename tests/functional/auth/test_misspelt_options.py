"""A misspelt option never leaves the default in force."""

import sys

import pytest

CYBORG = """\
[DEFAULT]
auth_strategy = keystone
log_config_append = /etc/cyborg/logging.conf  # Not read, so its comment does no harm.
rpc_conn_pool_size = 30
executor_thread_pool_size = 8
[api]
api_workers = 2
[database]
connection = sqlite:///FOLDER/a#1.sqlite
connection_recycle_time = 10
[conductor]
automated_clean = false
[placement]
auth_type = none
endpoint_override = http://127.0.0.1:1
os_region_name = One
password = a #b
[oslo_policy]
enforce_scope = true
policy_default_rule = default
[oslo_messaging_notifications]
transport_url = rabbit://broker
[service_catalog]
timeout = 5
[acme]
port = 7
device_spec = x # y
[agent]
enabled_drivers = fake_driver
[cleaning_pgpu]
steps = script
script = sh -c 'true ; true'
"""


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[nvme]\nerase_inspur_drive = false", "Did you mean erase_inspur_drives?"),
        ("[nvme]\nerase-inspur-drives = false", "Did you mean erase_inspur_drives?"),
        ("[nvme]\nerase_inspur = false", "Did you mean erase_inspur_drives?"),
        ("[agent]\ndrivers = pci_driver", "Did you mean enabled_drivers?"),
        ("[api]\nssl = true", "Did you mean enable_ssl_api?"),
        ("[DEFAULT]\nstate_dir = state", "Did you mean state_path?"),
        ("[cleaning-pgpu]\nsteps = reset", "Did you mean [cleaning_<class>]?"),
        ("[DEFAULT]\nerase_inspur_drives = false", "It belongs under [nvme]."),
        ("[agent]\nerase_inspur_drive = false", "[nvme] erase_inspur_drives?"),
        ("[nmve]\nerase_inspur_drives = false", "Did you mean [nvme]?"),
        ("[inspur]\nerase_inspur_drives = false", "It belongs under [nvme]."),
        ("[database]\nconection = sqlite:///x", "Did you mean connection?"),
        ("[database]\nconnection_url = sqlite:///x", "connection"),
        ("[database]\nurl = sqlite:///x", "[database] connection"),
        ("[database]\nconnection =", "is empty"),
        ("[db]\nconnection = sqlite:///x", "[database]"),
        ("[databse]\nconnection = sqlite:///x", "Did you mean [database]?"),
        ("[api]\nenable_ssl = true", "Did you mean enable_ssl_api?"),
        ("[oslo_policy]\npolicy_files = x", "Did you mean policy_file?"),
        ("[policy]\npolicy_file = x", "Did you mean [oslo_policy]?"),
        ("[keystone_authtokn]\nauth_type = password", "Did you mean [keystone_authtoken]?"),
        ("[placement]\nauth_typ = password", "Did you mean auth_type?"),
        ("[claening_pgpu]\nsteps = reset", "Did you mean [cleaning_<class>]?"),
        ("[database]\nconnection = sqlite:///x.sqlite  # main", "a line of its own"),
        ("[database]\nconnection = sqlite:///x.sqlite\t; main", "a line of its own"),
        ("[DEFAULT]\nstate_path = state# main", "a line of its own"),
    ],
)
def test_a_mistake_is_an_error_with_advice(config_check, text, advice):
    assert advice in " ".join(config_check(text))


def test_lending_needs_good_options_and_its_extra(config_check, monkeypatch):
    lending = "[lending]\ncluster = research\nnode_name = gpu-07\n"
    assert config_check(lending) == []
    assert "absolute path" in " ".join(config_check(f"{lending}cdi_dir = cdi"))

    monkeypatch.setitem(sys.modules, "grpc", None)
    for name in ("lender", "plugin"):
        monkeypatch.delitem(sys.modules, f"accelyard.agent.lending.{name}")
    assert "needs the extra accelyard[dra]" in " ".join(config_check(lending))
    assert config_check() == []


def test_a_misspelt_variable_is_one_too(config_check, monkeypatch):
    monkeypatch.setenv("OS_API__PROT", "1")
    assert config_check() == ["In the environment. There is no such option. Did you mean port?"]


def test_the_options_of_cyborg_its_libraries_and_plugins_pass(config_check, tmp_path):
    assert config_check(CYBORG.replace("FOLDER", str(tmp_path))) == []


def test_a_missing_file_of_novas_is_an_error(config_check, tmp_path):
    (error,) = config_check(f"[agent]\nnova_config_files = {tmp_path}/*.conf, {tmp_path}/nova.cnf")
    assert "nova.cnf was not found" in error


@pytest.mark.parametrize("command", ["serve --port 0", "agent", "token list"])
def test_no_program_starts_on_a_mistake(commands, tmp_path, command):
    (file := tmp_path / "a.conf").write_text("[database]\nconection = mysql://u:hunter2@db/a")
    options = ("--config-file", file, "--state-dir", tmp_path / "state")

    program = commands.start(*command.split(), *options)

    assert "Did you mean connection?" in program.wait_for_line("error: .*|ready at|Starting")[0]
    assert program.process.wait() == 1
    assert "hunter2" not in program.output and not (tmp_path / "state").exists()
