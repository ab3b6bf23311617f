"""What people type for a model or a size, and which cards it means."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelyard.model.allocation.needs import CardFacts, Need
from accelyard.model.errors import Invalid
from accelyard.model.hardware import memory

CARDS = {
    "a10": CardFacts("nvidia", "NVIDIA A10", 23028),
    "a100-40": CardFacts("nvidia", "NVIDIA A100-SXM4-40GB", 40536),
    "a100-80": CardFacts("nvidia", "NVIDIA A100 80GB PCIe", 81920),
    "h100": CardFacts("nvidia", "NVIDIA H100 80GB HBM3", 81559),
    "h100-pcie": CardFacts("nvidia", "NVIDIA H100 PCIe", 81559),
    "l4": CardFacts("nvidia", "NVIDIA L4", 23034),
    "l40s": CardFacts("nvidia", "NVIDIA L40S", 46068),
    "t4": CardFacts("nvidia", "Tesla T4", 15109),
    "2080": CardFacts("nvidia", "NVIDIA GeForce RTX 2080 Ti", 11264),
    "4090": CardFacts("nvidia", "NVIDIA GeForce RTX 4090", 24564),
    "a4000": CardFacts("nvidia", "NVIDIA RTX A4000", None),
    "mi300x": CardFacts("amd", "Instinct MI300X", 196592),
    "nic": CardFacts("intel", "Ethernet Controller XXV710", None, computes=False),
    "vgpu": CardFacts("nvidia", "Tesla T4", 15360, is_whole=False),
}


def met(**typed):
    need = Need.parse(**typed)
    return " ".join(name for name, card in CARDS.items() if need.meets(card))


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["a10", "A10", " a-10 "], "a10"),
        (["A100", "nvidia a100", "NVIDIA_A100", "a\u00a0100", "\uff21100"], "a100-40 a100-80"),
        (["a100-80gb", "A100 80G", "a100_80", "A100 (80 GB)", "a100 pcie"], "a100-80"),
        (["a100 sxm", "NVIDIA A100-SXM4-40GB", "a100\u201340gb"], "a100-40"),
        (["h100", "H100 80GB"], "h100 h100-pcie"),
        (["h100-sxm", "H100 SXM5"], "h100"),
        (["l4"], "l4"),
        (["t4", "Tesla T4", "'T4'"], "t4"),
        (["RTX 4090", "rtx4090", "4090", "GeForce RTX™ 4090", "nvidia-rtx-4090"], "4090"),
        (["2080ti", "RTX 2080 Ti"], "2080"),
        (["mi300x", "MI 300X", "AMD Instinct MI300X"], "mi300x"),
        (["l4,t4", "t4 | l4", "l4, t4,", "l4 or t4", "L4; T4"], "l4 t4"),
        (["xxv710"], "nic"),
        (["a40", "l40", "100", "mi300", "a1", "h100 40gb", "amd h100"], ""),
    ],
)
def test_a_plain_name_means_its_model_and_no_other(spellings, expected):
    assert {typed: met(models=[typed]) for typed in spellings} == dict.fromkeys(spellings, expected)


def test_every_spelling_of_a_size_reads_alike():
    spellings = ["40G", "40g", "40GB", "40 gb", "40 GiB", "40Gi", " 40\u00a0GB\r\n", "40.0G"]
    spellings += ["40960M", "40,960 MiB", "40 gigs", "40G+", ">=40G"]
    assert {memory.parse(text, "It") for text in spellings} == {40960}
    assert memory.parse("1,5G", "It") == memory.parse("1.5G", "It") == 1536


@pytest.mark.parametrize("text", ["40", "", "0G", "-40G", "40K", "1.024G", "4e1G", "40G 80G"])
def test_a_size_that_is_unclear_is_refused(text):
    with pytest.raises(Invalid):
        memory.parse(text, "It")


def test_a_card_counts_for_the_memory_that_it_is_sold_with_and_no_more():
    assert "a100-40" in met(min_memory="40G") and "a100-40" not in met(min_memory="41G")
    assert met(min_memory="48G") == "a100-80 h100 h100-pcie l40s mi300x"
    assert met(min_memory="80 GiB", vendor="NVIDIA") == "a100-80 h100 h100-pcie"
    assert "t4" in met(min_memory="16G")
    assert "2080" not in met(min_memory="12G")
    assert "a4000" in met() and "a4000" not in met(min_memory="1G")
    assert not {"nic", "vgpu"} & set(met().split())


@given(st.integers(1, memory.MAX_MIB))
def test_a_size_is_read_back_as_it_is_written(mib):
    assert memory.parse(memory.spoken(mib), "It") == mib
    assert mib <= memory.as_sold(mib) < mib * 1.09


@given(st.text(max_size=20), st.text("0123456789.,gmtiBb +", max_size=8))
def test_any_text_gives_a_need_or_a_refusal(model, size):
    for typed in ({"models": [model]}, {"min_memory": size}, {"vendor": model}):
        with suppress(Invalid):
            assert Need.parse(**typed) != Need()
            met(**typed)
