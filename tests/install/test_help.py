"""`--help` groups its options, and its examples are commands that parse."""

import itertools
import shlex

from .support import commands, flags, help_of, sections

MOST_IN_A_GROUP = 15
# This is refused just after the arguments have been parsed, so an example never runs.
PARSE_ONLY = {"DISPATCHER_LOG": "no-such-level", "PATH": "/nonexistent"}


def examples(text):
    """The arguments of each example, without the shell syntax around them."""
    found = sections(text)
    for line in found.get("Examples", found.get("Example", "")).splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
        if "dispatcher" in words:
            start = len(words) - words[::-1].index("dispatcher")
            yield list(itertools.takewhile(lambda word: word[0] not in "<>|&;)", words[start:]))


def parses(dispatcher, words):
    return dispatcher.call(*words, env=PARSE_ONLY).stderr.startswith("dispatcher: DISPATCHER_LOG")


def test_options_are_grouped(dispatcher):
    for words in commands(dispatcher):
        text = help_of(dispatcher, words)
        sizes = {heading: len(flags(group)) for heading, group in sections(text).items()}
        assert sum(sizes.values()) == len(flags(text)) > 0
        assert max(sizes.values()) <= MOST_IN_A_GROUP, (words, sizes)


def test_examples_parse(dispatcher):
    dispatcher.env = {"DISPATCHER_STATE_DIR": str(dispatcher.state)}
    assert parses(dispatcher, ["run", "--sh", "true"])
    assert not parses(dispatcher, ["run", "--sh", "true", "--timeout", "soon"])
    dispatcher.write("notes.md", "")
    for words in commands(dispatcher):
        text = help_of(dispatcher, words)
        shown = list(examples(text))
        assert shown or len(flags(text)) <= 5, f"{words} has many options and no example"
        for example in shown:
            assert parses(dispatcher, example), example
