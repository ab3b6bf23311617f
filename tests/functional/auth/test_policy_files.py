"""A mistake in a policy file never grants anything."""

from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelyard.auth.policy import CACHE_S, Policy
from accelyard.config.files import Config
from accelyard.model.caller import Caller
from accelyard.model.errors import BadConfiguration, Forbidden
from tests.support.loopback import LoopbackServer

RULE = "accelyard:host:quarantine"


def load(folder, content, config=""):
    (folder / "policy.yaml").write_bytes(content)
    (file := folder / "server.conf").write_text(config)
    return Policy(Config([file]))


def passes(policy, role):
    try:
        policy.require(Caller(user_id="u", project_id="p", roles=frozenset([role])), RULE)
    except Forbidden:
        return False
    return True


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{RULE}: rule:admin", "no rule 'admin'. Did you mean"),
        (f"{RULE}: rule:mine\nmine: not rule:guest", "line 2: there is no rule 'guest'"),
        *((f"{RULE}: {value}", "must be a string") for value in ("false", "!", "", "~", "0", "[]")),
        (f"{RULE}: >\n", "must be a string"),
        ("usage_get: role:admin", "Did you mean accelyard:usage:get?"),
        (f"{RULE}: !role:reader", "must be a string"),
        (f"{RULE}: not reader", "'reader' is not a check"),
        (f"{RULE}: not rol:reader", "is not a check"),
        (f"{RULE}: not role:reader,member", "is not a check"),
        (f"{RULE}: \"not role:'reader'\"", "is not a check"),
        (f"{RULE}: project_id:%(project_id)", "is not a check"),
        (f"{RULE}: role:admin or", "joined by"),
        (f"{RULE}: role:admin\n{RULE}: '@'", "line 1 has set"),
        (f"admin_api: rule:{RULE}", "refers to itself"),
        ("usage:get: role:admin", "Did you mean accelyard:usage:get?"),
        ("cyborg:usage:get: role:admin", "Did you mean accelyard:usage:get?"),
        ("accelyard:host:quarantin: '!'", f"Did you mean {RULE}?"),
        (f"{RULE.upper()}: '!'", f"Did you mean {RULE}?"),
        ("admin-api: role:root", "Did you mean admin_api?"),
        ("accelyard:*: '!'", "nothing uses"),
        (f"{RULE}:role:admin", "must have lines"),
        (f"{RULE}: @", "line 1, is not valid YAML"),
    ],
)
def test_a_mistake_stops_the_start(tmp_path, text, cause):
    with pytest.raises(BadConfiguration) as caught:
        load(tmp_path, text.encode())
    assert cause in str(caught.value)


def test_config_check_finds_a_mistake_in_any_file(config_check, tmp_path):
    (tmp_path / "policy.d").mkdir()
    (tmp_path / "policy.d/hosts.yaml").write_text(f"# Ours.\n{RULE}: rule:admin")
    (error,) = config_check("", "--only", "server")
    assert "hosts.yaml, line 2" in error


def test_a_mistake_made_while_the_server_runs_denies_until_it_is_repaired(make_cloud):
    cloud = make_cloud(alone=True)
    host, reader = cloud.add_host(gpus=1), cloud.user("reader")

    def quarantine(check):
        (cloud.folder / "policy.yaml").write_text(f"{RULE}: {check}")
        path = f"/api/v1/hosts/{host.name}/quarantine"
        return reader.call("POST", path, {"reason": "x"}).status_code

    assert [quarantine(check) for check in ("rule:admin", "!", '"!"')] == [503, 503, 403]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_gives_its_rules(tmp_path, encoding):
    text = (
        f'---\r\n# Opérateurs\r\n"{RULE}": "rule:ops OR (role:admin and not role:x)"  # Ours.\r\n'
        "ops: role:Operator\r\ncyborg:fpga:get_one: rule:allow\r\n"
        "system_admin_api: role:admin and system_scope:all\r\n"
    )
    policy = load(tmp_path, text.encode(encoding))
    assert [passes(policy, role) for role in ("operator", "admin", "reader")] == [True, True, False]


def test_a_file_in_another_encoding_is_named_with_what_to_do(tmp_path):
    with pytest.raises(BadConfiguration, match="save it as UTF-8"):
        load(tmp_path, "# Opérateurs\n".encode("latin-1"))


@pytest.mark.parametrize("option", ["policy_file = gone.yaml", "policy_dirs = gone.d"])
def test_a_named_policy_that_is_missing_stops_the_start(tmp_path, option):
    with pytest.raises(BadConfiguration, match=r"gone\.\w+ was not found"):
        load(tmp_path, b"", f"[oslo_policy]\n{option}")


@pytest.mark.parametrize("name", ["policy.yml", "policy.json"])
def test_a_policy_under_a_name_that_is_not_read_is_an_error(config_check, tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert "would be ignored" in "".join(config_check("", "--only", "server"))


WORDS = ["role:admin", "role:reader", "!", "and", "or", "not", "(", ")", "admin", "rule:nothing"]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=6))
def test_a_check_is_refused_or_means_what_it_says(tmp_path_factory, words):
    try:
        policy = load(tmp_path_factory.mktemp("policy"), f'{RULE}: "{" ".join(words)}"'.encode())
    except BadConfiguration:
        return
    truth = {"role:admin": "False", "role:reader": "True", "!": "False", "rule:nothing": "admin"}
    assert passes(policy, "reader") == eval(" ".join(truth.get(word, word) for word in words))


def test_a_decision_is_kept_no_longer_than_its_rule_or_another_services_word(tmp_path, clock):
    policy = load(tmp_path, f"{RULE}: role:reader".encode())
    assert passes(policy, "reader")

    class Judge(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(str(word).encode())

    with closing(LoopbackServer(Judge)) as judge:
        (tmp_path / "policy.yaml").write_text(f"{RULE}: {judge.url}")
        for word in (False, True, False):
            clock.skip(seconds=CACHE_S)
            assert passes(policy, "reader") is word
