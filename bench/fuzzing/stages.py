"""The two ways to make inputs. Usage: python -m fuzzing.stages STAGE SECONDS SEED FOLDER TARGET...

`mutate` is atheris, which follows the coverage of our code with inputs of a few kilobytes.
Coverage does not show slow work, so `stretch` then repeats pieces of those inputs to full size.
"""

import contextlib
import io
import multiprocessing
import os
import random
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzing.trial import MEMORY_MIB, Trial

if TYPE_CHECKING:
    from fuzzing.target import Target

# What breaks parsers of any format: large numbers, digits that are not ASCII, odd line breaks.
_WORDS = (
    *("-1", "0", "9" * 10, "9" * 20, "1e999", "NaN", "Infinity", "null", "[]", "{}"),
    *("\u0663", "\u00b2", "\u0130", "\u017f", "\x85", "\u2028", "\ufeff", "\\u0000", "\\ud800"),
)
_TOKEN = re.compile(rb"\w+| +|.", re.DOTALL)
_TOKENS_IN_A_PIECE = (1, 1, 1, 2, 2, 3, 3, 4, 6, 9, 16, 32)


def mutate(target: "Target", seconds: float, seed: int, folder: Path) -> None:
    import atheris

    (corpus := folder / "corpus").mkdir(exist_ok=True)
    seeds = target.seed_bytes()
    for number, data in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(data)
    escaped = ("".join(f"\\x{byte:02x}" for byte in w.encode()) for w in (*_WORDS, *target.words))
    (words := folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))
    options = [f"-seed={seed}", f"-dict={words}", f"-max_len={2 * max(map(len, seeds)) + 100}"]
    options += [
        "-mutate_depth=2",
        f"-rss_limit_mb={MEMORY_MIB}",
        "-timeout=120",
        f"-artifact_prefix={folder}/",
    ]
    known = [word for data in seeds for word in re.findall(rb"\w+", data)]
    known += [word.encode() for word in (*_WORDS, *target.words)]
    word = rb"\w+"
    if all(b"\0" in data for data in seeds):  # A binary format's words are its kinds and counts.
        word, known = rb"(?s).{4}", [number.to_bytes(4, "little") for number in range(32)]

    def change(data: bytes, most: int, seed: int) -> bytes:
        """Changed bytes seldom get past a format's syntax, so half the time change one word."""
        choose = random.Random(seed)
        if choose.random() < 0.5 or not (places := list(re.finditer(word, data))):
            return bytes(atheris.Mutate(data, most))
        start, end = choose.choice(places).span()
        return (data[:start] + bytes(choose.choice(known)) + data[end:])[:most]

    atheris.Setup(
        [target.name, str(corpus), *options],
        Trial(target, seconds, folder, "mutate").run,
        custom_mutator=change,
    )
    atheris.Fuzz()


def stretch(target: "Target", seconds: float, seed: int, folder: Path) -> None:
    seeds, choose = target.seed_bytes(), random.Random(seed)
    found = [data for file in sorted(folder.glob("corpus/*")) if (data := file.read_bytes())]
    trial = Trial(target, seconds, folder, "stretch")
    while True:
        data = choose.choice(choose.choice((seeds, found or seeds)))
        # A piece is a few whole words and signs, so that it can be a tag or an item of a list.
        tokens = _TOKEN.findall(data)
        first = choose.randrange(len(tokens))
        piece = b"".join(tokens[first : first + choose.choice(_TOKENS_IN_A_PIECE)])
        start = sum(map(len, tokens[:first]))
        # Some limits lie below the full size, and a piece must stay within them to get through.
        room = choose.choice((target.most_bytes, target.most_bytes, 5000, 60))
        # A pattern backtracks most if the text then breaks off.
        rest = choose.choice((data[start:], data[start:], b"\1"))
        trial.run(data[:start] + piece * (room // len(piece)) + rest)


def _logged(stage: str, target: "Target", seconds: float, seed: int, folder: Path) -> None:
    with (folder / f"{stage}.log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    {"mutate": mutate, "stretch": stretch}[stage](target, seconds, seed, folder)


def main(stage: str, seconds: str, seed: str, folder: str, *names: str) -> None:
    with contextlib.ExitStack() as stack:
        if stage == "mutate":
            import atheris

            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
            stack.enter_context(atheris.instrument_imports(include=["accelyard"]))
        from fuzzing.targets import TARGETS
    for name in names:
        (own := Path(folder, name)).mkdir(parents=True, exist_ok=True)
        (own / f"{stage}.json").unlink(missing_ok=True)
        arguments = (stage, TARGETS[name], float(seconds), int(seed), own)
        process = multiprocessing.get_context("fork").Process(target=_logged, args=arguments)
        process.start()
        process.join()
        if not (own / f"{stage}.json").exists() and (own / "latest").exists():
            (own / "latest").rename(own / f"finding-{stage}")


if __name__ == "__main__":
    main(*sys.argv[1:])
