"""A peer: the smallest FastMCP server in code mode, on stdio."""

from fastmcp import FastMCP  # type: ignore[import-not-found]
from fastmcp.experimental.transforms.code_mode import CodeMode  # type: ignore[import-not-found]

if __name__ == "__main__":
    # The banner would look for a newer version on the network.
    FastMCP("peer", transforms=[CodeMode()]).run(show_banner=False, log_level="WARNING")
