#!/usr/bin/env python3
"""Count the lines of log files that report an error."""

from __future__ import annotations

import argparse
import errno
import fnmatch
import gzip
import io
import json
import os
import re
import stat
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

BLOCK = 256 * 1024
# A line longer than a block is searched in windows that share this many bytes.
OVERLAP = 4096
ERROR_WORDS = ("error", "fatal", "critical", "panic")
GZIP_MAGIC = b"\x1f\x8b"
OTHER_ARCHIVE_MAGIC = (b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"BZh", b"\x04\x22\x4d\x18")
FILES_LISTED = 5


@dataclass(frozen=True)
class Matcher:
    patterns: list[re.Pattern[bytes]]
    lowercase_first: bool = False

    @staticmethod
    def error_words() -> Matcher:
        # `re` is many times faster on a pattern that starts with a case-sensitive literal, so
        # each word stands alone, its left boundary is tested last, and the text is lowered.
        patterns = [re.compile(rf"{word}\b(?<!\w{word})".encode()) for word in ERROR_WORDS]
        return Matcher(patterns, lowercase_first=True)

    def count_lines(self, text: bytes) -> int:
        """Count the matching lines of `text`, which is empty or ends with a newline."""
        text = text.lower() if self.lowercase_first else text
        line_ends = set()
        for pattern in self.patterns:
            start = 0
            while start < len(text) and (match := pattern.search(text, start, len(text) - 1)):
                end = text.index(b"\n", match.start())
                # `\s` and `[^x]` can run on into the next line, which must not count.
                if match.end() <= end or pattern.search(text, start, end):
                    line_ends.add(end)
                start = end + 1
        return len(line_ends)

    def starts_within(self, text: bytes, start: int, stop: int) -> bool:
        text = text.lower() if self.lowercase_first else text
        matches = (pattern.search(text, start) for pattern in self.patterns)
        return any(match and match.start() <= stop for match in matches)


def open_line_matches(window: bytes, file: io.BufferedIOBase, matcher: Matcher) -> bool:
    """Read to the end of the line that begins with `window`, holding little of it."""
    found = False
    start = 0
    while True:
        more = file.readline(BLOCK)
        window += more
        if len(more) < BLOCK or more.endswith(b"\n"):
            return found or matcher.starts_within(window.rstrip(b"\n"), start, len(window))
        # `$` and `\b` would take a cut for an edge of the line, so matches near the cut wait for
        # the next window, and that keeps some context to their left.
        found = found or matcher.starts_within(window, start, len(window) - OVERLAP)
        window = window[-2 * OVERLAP :]
        start = OVERLAP


def count_stream(file: io.BufferedIOBase, matcher: Matcher) -> int:
    count = 0
    while block := file.read(BLOCK):
        cut = block.rfind(b"\n") + 1
        count += matcher.count_lines(block[:cut])
        if cut < len(block):
            count += open_line_matches(block[cut:], file, matcher)
    return count


def count_file(path: Path, matcher: Matcher) -> int:
    with path.open("rb") as file:
        head = file.peek()
        if head.startswith(OTHER_ARCHIVE_MAGIC):
            raise OSError("compressed, and not with gzip")
        if head.startswith(GZIP_MAGIC):
            return count_stream(gzip.GzipFile(fileobj=file), matcher)
        return count_stream(file, matcher)


def expand(base: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Like `glob`, except that a directory that cannot be listed is an error, not empty."""
    if not parts:
        if not base.is_dir():
            yield base
        return
    part, rest = parts[0], parts[1:]
    try:
        if not is_glob(part):
            (base / part).lstat()
            yield from expand(base / part, rest)
            return
        children = sorted(base.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return
    if part == "**" and rest:
        yield from expand(base, rest)
    for child in children:
        if child.name.startswith(".") and not part.startswith("."):
            continue
        if part == "**" and child.is_dir() and not child.is_symlink():
            yield from expand(child, parts)
        elif fnmatch.fnmatchcase(child.name, part):
            yield from expand(child, rest)


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def find(source: str) -> list[Path]:
    path = Path(os.path.expanduser(source))
    if not is_glob(source) or os.path.lexists(path):
        return [path]
    paths = list(expand(Path(), path.parts))
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No file matches")
    return paths


@dataclass
class Tally:
    matcher: Matcher
    missing_ok: bool
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    seen: set[tuple[int, int]] = field(default_factory=set)
    size: int = 0

    def add_source(self, source: str) -> None:
        try:
            for path in find(source):
                self.add_file(path)
        except OSError as error:
            self.add_problem(error.filename or source, error)

    def add_file(self, path: Path) -> None:
        try:
            status = path.stat()
            # Opening a pipe would wait for ever, and a device may never end.
            if not stat.S_ISREG(status.st_mode):
                raise OSError("not a regular file")
            if (status.st_dev, status.st_ino) not in self.seen:
                self.seen.add((status.st_dev, status.st_ino))
                self.counts[str(path)] = count_file(path, self.matcher)
                self.size += status.st_size
        except (OSError, EOFError, zlib.error) as error:
            self.add_problem(str(path), error)

    def add_problem(self, path: str, error: Exception) -> None:
        if self.missing_ok and isinstance(error, FileNotFoundError):
            return
        reason = getattr(error, "strerror", None) or error
        self.problems.append(f"{path}: {reason}")
        # The dispatcher looks here to tell a refusal by its sandbox from a real fault.
        print(f"{os.path.abspath(path)}: {reason}", file=sys.stderr)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def check(args: argparse.Namespace, matcher: Matcher) -> dict[str, object]:
    tally = Tally(matcher, args.missing_ok)
    for source in args.paths:
        tally.add_source(source)
    errors = sum(tally.counts.values())

    severity = None
    if errors >= args.crit:
        severity = "critical"
    elif errors >= args.warn:
        severity = "warning"
    elif tally.problems:
        severity = "unknown"

    is_known = errors > 0 or (bool(tally.counts) and not tally.problems)
    notes = [f"cannot read {problem}" for problem in tally.problems[:1]]
    if is_known:
        notes.insert(0, f"{plural(errors, 'error')} in {plural(len(tally.counts), 'file')}")
    return {
        "healthy": severity is None,
        **({"severity": severity} if severity else {}),
        "summary": "; ".join(notes) or f"nothing to check: no {' or '.join(args.paths)}",
        "errors": errors if is_known else None,
        "files": len(tally.counts),
        "unreadable": len(tally.problems),
        "bytes": tally.size,
        "worst": {path: count for path, count in tally.counts.most_common(FILES_LISTED) if count},
    }


def line_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file or a glob")
    parser.add_argument(
        "--pattern",
        action="append",
        metavar="REGEX",
        help=f"what to count; may repeat (default: {', '.join(ERROR_WORDS)} as words, in any case)",
    )
    parser.add_argument("--warn", type=line_count, default=1, help="lines (default: %(default)s)")
    parser.add_argument("--crit", type=line_count, default=100, help="lines (default: %(default)s)")
    parser.add_argument("--missing-ok", action="store_true", help="skip paths that do not exist")
    args = parser.parse_intermixed_args()
    try:
        patterns = [re.compile(os.fsencode(text), re.MULTILINE) for text in args.pattern or []]
    except re.error as error:
        parser.error(f"argument --pattern: {error}")
    print(json.dumps(check(args, Matcher(patterns) if patterns else Matcher.error_words())))


if __name__ == "__main__":
    main()
