"""Reading and writing the files of `export` and `apply`."""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelyard.model.as_code import document, fleet_file, mig_parted, writing
from accelyard.model.errors import Invalid

_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
_RULE = "version: v1\nmig-configs:\n  c:\n    - "


def read(text):
    mistakes, root = document.Mistakes(), document.parse(text)
    of_nvidia = mig_parted.find(root)
    found = (
        mig_parted.read(of_nvidia, None, mistakes) if of_nvidia else fleet_file.read(root, mistakes)
    )
    mistakes.refuse_if_any()
    return found


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# Nothing.\n", "is empty"),
        ("#" * (document.MAX_BYTES + 1), "larger than 2 MiB"),
        ("[" * 5000, "nested more than 12"),
        (_ALIASES, "more than 200000 values"),
        ("hosts: &a {x: *a}", "Line 1: No finished value"),
        ("hosts: {}\nquotas: []\nhosts: {}", "Line 3: 'hosts' is also given on line 1"),
        ("hosts: {}\n---\nquotas: []", "Line 3: A second document"),
        ("hosts:\n\ta: {}", "Line 2: This is not YAML"),
        ("hosts: !!python/name:os.getcwd", "Tags are not read"),
        ('hosts: {"a\\0": {}}', "NUL"),
        ('hosts: "\\UFFFFFFFF"', "too large"),
        ("version: 2", "Only version 1"),
        ("hosts:\n  a: {}\n  A: {}", "Line 3, hosts.A: It is also given on line 2"),
        ("hosts: {a: {cards: {x: {vfs: 2, whole: true}}}}", "exactly one"),
        ("hosts: {a: {cards: {x: {mig: [], on_demand: true}}}}", "Waiting claims choose"),
        ("quotas:\n- {project: a, cards: 1}\n- {project: a, longest: 1d}", "also given on line 2"),
        (_RULE + "{devices: all}", "Line 4, mig-configs.c[0]: It needs mig-enabled"),
        (_RULE + "{devices: all, mig-enabled: true}", "It needs mig-devices"),
        (_RULE + "{devices: 0, mig-enabled: false}", "a list of indexes"),
        (_RULE + "{devices: all, mig-enabled: no, mig-devices: {1g.5gb: 1}}", "is false"),
        (_RULE + "{devices: all, mig-enabled: no, device-filter: H100}", "such as 0x233010DE"),
        ("kind: ConfigMap\ndata:\n  c: |\n    version: v2\n    mig-configs: {}", "Line 4, version"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named(text, said):
    with pytest.raises(Invalid, match=re.escape(said)):
        read(text)


def test_aliases_and_merges_are_read_and_values_stay_as_they_are_written():
    file = read("hosts:\n  a: {labels: &l {x: 010, y: no}}\n  b: {Labels: {<<: *l, y: 1.10}}")
    assert [host.labels for host in file.hosts] == [
        {"x": "010", "y": "no"},
        {"x": "010", "y": "1.10"},
    ]


def test_a_section_with_no_value_is_not_an_empty_one_lest_a_cut_file_prune_it():
    file = read("profiles: {}\nquotas:\n")
    assert (file.profiles, file.quotas) == ([], None)


def test_a_filter_by_subsystem_is_refused_only_where_it_could_match():
    (rule,) = read(
        _RULE + "{devices: all, mig-enabled: no, device-filter: '0x233010DE:0x16C110DE'}"
    )
    assert not rule.matches(0, "20b0")
    with pytest.raises(Invalid, match="subsystem"):
        rule.matches(0, "2330")


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.sampled_from(["~", "null"])
)
def test_any_description_is_read_back_as_it_was_written(text):
    written = writing.text_of({"profiles": {"010": {"description": text, "groups": []}}})
    (profile,) = read(written).profiles
    assert (profile.name, profile.description) == ("010", text)


_WORDS = "hosts: quotas: profiles: groups: cards: mig: mig-configs: <<: &a *a a ~ - ? [ ] { } , ' |"


@given(st.lists(st.sampled_from([*_WORDS.split(), "\n", "\n "])).map(" ".join))
def test_any_text_is_read_or_refused_in_words(text):
    with suppress(Invalid):
        assert read(text).sections is not None
