"""What `make fuzz-parsers` has found, and the same faults elsewhere.

No test is timed. Before its fix, each of the slow inputs would have taken an hour or more.
"""

from pathlib import Path

import pytest

from accelyard.auth import policy_files
from accelyard.cli import profile_file
from accelyard.drivers.builtin.nvidia import nvidia_smi
from accelyard.model.addresses import parse_address
from accelyard.model.errors import BadConfiguration, Invalid
from accelyard.model.reservations import calendar
from fuzzing.targets import TARGETS


@pytest.mark.parametrize("escape", [r"\U1991e999", r"\U9991e999"])
def test_a_yaml_escape_beyond_unicode_is_refused_in_words(tmp_path, escape):
    (file := tmp_path / "file.yaml").write_text(f'name: "{escape}"')
    with pytest.raises(BadConfiguration, match="escape that is too large"):
        policy_files.parse(Path("policy.yaml"), file.read_bytes())
    with pytest.raises(Invalid, match="is not a profile"):
        profile_file.read(file)


def test_a_list_of_mig_placements_with_no_end_is_passed_over():
    (seed,) = (target := TARGETS["mig-tables"]).seed_bytes()
    assert target.accepts(seed.replace(b"{0}:8", b"{" + b"1" * 60))


@pytest.mark.parametrize("tag", [b"<process_name>", b"<supported_clocks>"])
def test_tags_that_nvidia_smi_never_closes_cost_no_other_card(tag):
    answer = TARGETS["nvidia-xml"].seed_bytes()[0]
    assert len(nvidia_smi.parse(answer + b"<gpu >" + tag * 200_000)) == 1


@pytest.mark.parametrize("text", ["[fe80::1%1:\u2028]", "fe80::1%eth0", "[fe80::1%any text]:80"])
def test_an_address_carries_no_text_along_as_its_zone(text):
    assert str(parse_address(text)) == "fe80::1"


def test_a_time_zone_with_hundreds_of_parts_is_refused_in_words():
    with pytest.raises(Invalid, match="is no time zone"):
        calendar.zone("a/" * 800 + "Paris")
