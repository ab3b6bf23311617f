"""`run` reads a plain command line without Typer, and must read it as Typer would."""

import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from accelyard.cli.main import app
from accelyard.cli.running import options

RUN = typer.main.get_command(app).commands["run"]
WORDS = [*options.VALUES, *options.FLAGS, "--", "--help", "2", "٣", "²", "-1", "h100", "", "a=b"]
PAIRS = st.tuples(st.sampled_from([*options.VALUES]), st.sampled_from(WORDS[-7:]))


@settings(derandomize=True, deadline=None)
@given(st.lists(PAIRS | st.tuples(st.sampled_from(WORDS)), max_size=3))
def test_a_plain_line_means_the_same_to_typer(groups):
    words = [*(word for group in groups for word in group), "--", "train", "--count"]

    if parsed := options.parse(words):
        context = RUN.make_context("run", words)
        read = context.params | {"project_id": context.params["project"]}
        read |= {"models": list(read["models"] or ()), "state_dir": str(read["state_dir"] or "")}
        fields = {*options.VALUES.values(), *options.FLAGS.values()}
        assert parsed[0] == context.meta["after_dashes"]
        assert {name: value for name, value in parsed[1].items() if value} == {
            name: read[name] for name in fields if read[name]
        }


def test_the_usual_line_is_plain():
    words = ["--count", "2", "--min-memory", "40G", "--", "python", "train.py"]

    assert options.parse(words) == (["python", "train.py"], {"count": 2, "min_memory": "40G"})


def test_run_takes_every_option_that_asks_for_cards():
    create = typer.main.get_command(app).commands["claim"].commands["create"]
    ours, theirs = ({name for each in c.params for name in each.opts} for c in (RUN, create))

    assert theirs - ours == {"profile", "--queue", "--print"}
