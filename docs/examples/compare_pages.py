#!/usr/bin/env python3
"""Two read-only subagents each study one page. This parent compares them, and audits their work.

    PYTHONPATH=scripts/client python3 docs/examples/compare_pages.py URL URL --model PROVIDER/NAME

Words after the two URLs are options of `dispatcher serve`. It exits 1 if the audit fails.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from urllib.parse import urlsplit

from dispatcher_client import Client, Outcome, Task


def host(url: str) -> str:
    parts = urlsplit(url)
    return (
        parts.netloc if parts.port else f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"
    )


def study(url: str) -> Task:
    """With `http` as its only tool, a subagent can fetch nothing that the evidence misses."""
    fields = {
        "source": {"const": url},
        "summary": {"type": "string", "maxLength": 300},
        "topics": {"type": "array", "items": {"type": "string"}, "maxItems": 5},
    }
    return {
        "goal": f"Fetch {url} and summarise it. Name its main topics, each in one word.",
        "context": "That page is your only source. Follow no links, and add nothing from memory.",
        "schema": {"type": "object", "properties": fields, "required": list(fields)},
        "role": "leaf",
        "allow_tool": ["http"],
        "allow_net": [host(url)],
        "allow_write": [],
        "max_summary": 800,
        "max_turns": 4,
    }


def compare(first: Outcome, second: Outcome) -> Iterator[str]:
    results = first["result"], second["result"]
    for result in results:
        yield f"{result['source']}: {result['summary']}"
    ours, theirs = ({topic.lower() for topic in result["topics"]} for result in results)
    groups = {"both": ours & theirs, "only first": ours - theirs, "only second": theirs - ours}
    for label, topics in groups.items():
        yield f"{label}: {', '.join(sorted(topics)) or 'none'}"


def audit(urls: list[str], outcomes: list[Outcome]) -> dict[str, bool]:
    """Uses only what the dispatcher recorded, and nothing that a model said."""
    records = [outcome["evidence"] for outcome in outcomes if "evidence" in outcome]
    return {
        "two subagents ran": len(records) == 2,
        "none nested": all(record["subagents"] == 0 for record in records),
        "each read its page and no other": (
            [record["urls"] for record in records] == [[url] for url in urls]
            and not any("http" in record.get("failed_calls", {}) for record in records)
        ),
        "no file changed": not any(record["files_changed"] for record in records),
        "the record is complete": not any("incomplete" in record for record in records),
    }


def main(urls: list[str], options: list[str]) -> int:
    with Client(
        f"--allow-net={','.join(map(host, urls))}", "--allow-tool=http", *options
    ) as client:
        outcomes = client.batch(map(study, urls))
    failures = [
        f"{url}: {outcome['status']}: {outcome.get('error', 'no answer')}"
        for url, outcome in zip(urls, outcomes)
        if outcome["status"] != "ok"
    ]
    print(*(failures or compare(*outcomes)), sep="\n")
    verdicts = audit(urls, outcomes)
    for claim, holds in verdicts.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    return 0 if all(verdicts.values()) and not failures else 1


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1:3], sys.argv[3:]))
