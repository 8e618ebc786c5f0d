"""Reading `--help`."""

import re


def help_of(dispatcher, words, flag="--help"):
    done = dispatcher.call(*words, flag, env={"COLUMNS": "100"})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def sections(text):
    """The indented text under each heading."""
    return dict(re.findall(r"^([A-Z][\w ]*):\n((?: .*\n|\n)*)", text, re.MULTILINE))


def flags(text):
    return re.findall(r"^  (?:-\w, |    )(--[\w-]+)", text, re.MULTILINE)


def commands(dispatcher):
    """The words after `dispatcher` for each command, and for none."""
    listing = sections(help_of(dispatcher, []))["Commands"]
    names = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert "batch" in names
    return [[], *([name] for name in names if name != "help")]
