"""Starts and durations as people type them."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelyard.model.errors import Invalid
from accelyard.model.reservations import calendar

# In Tokyo it is already Friday, 1 January, 05:00.
NOW = datetime(2026, 12, 31, 20)
TOKYO = calendar.zone("Asia/Tokyo")
WORDS = "mon next 4 31 feb 9999 2027 9:00 25:00 pm +09:00 today in 3d T Z - / 0001"


@pytest.mark.parametrize(
    ("local", "spellings"),
    [
        ("01-04 00:00", "monday|Mon|from Monday|next monday|4 Jan|Jan 4th|January 4, 2027"),
        ("01-04 00:00", "2027-01-04|Monday 4 January|the 4th of January|2027/1/4"),
        ("01-04 09:00", "monday 9:00|Monday at 9am|9am monday|4 jan 9:00|2027-01-04T00:00:00Z"),
        ("01-04 09:00", "2027-01-04T09:00|Mon 2027-01-04 09:00 +09:00|monday 0:00 UTC"),
        ("01-01 05:00", "now|today|this friday|1 Jan|2027-01-01|today 4:58"),
        ("01-01 12:00", "noon|12:00|friday noon|in 7h|in seven hours|today at 12pm"),
        ("01-02 04:00", "4am|tomorrow 4:00|Sat. 4:00"),
        ("01-08 00:00", "friday|next Friday"),
        ("01-08 04:00", "friday 4:00"),
        ("01-13 00:00", "13/01/2027|1/13/2027|13.1.2027"),
    ],
)
def test_a_start_is_read_in_the_users_zone(local, spellings):
    for text in spellings.split("|"):
        start = calendar.local(calendar.start(text, NOW, TOKYO), TOKYO)
        assert f"{start:%Y-%m-%d %H:%M}" == f"2027-{local}", text


def test_a_date_with_no_year_is_the_next_such_one():
    assert calendar.start("4 Jan", NOW, UTC) == datetime(2027, 1, 4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-12-01", "has passed"),
        ("today 1:00", "has passed"),
        ("4/1/2027", "the day could be the month"),
        ("Tuesday 4 Jan", "2027-01-04 is a Monday"),
        ("someday", "such as monday"),
        ("", "such as monday"),
    ],
)
def test_a_bad_start_is_refused_with_its_cause(text, cause):
    with pytest.raises(Invalid, match=cause):
        calendar.start(text, NOW, TOKYO)


@pytest.mark.parametrize("text", ["3d", "three days", "Three Days", "72h", "two days and a day"])
def test_a_duration_may_be_in_words(text):
    assert calendar.length(text) == timedelta(days=3)


@pytest.mark.parametrize("name", ["Mars/Olympus", "../etc", "Europe", "a\0b"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(Invalid, match="is no time zone"):
        calendar.zone(name)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=5))
def test_any_words_give_a_refusal_or_a_start_that_reads_back(words):
    try:
        start = calendar.start(" ".join(words), NOW, TOKYO)
    except Invalid:
        return
    assert start >= NOW
    assert calendar.start(calendar.spoken(start, TOKYO), NOW, UTC) == start
