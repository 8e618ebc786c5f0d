"""A warm Python: it forks once for each task, and never reads a task's data itself.

Its three standard streams are one socket to the runner, whose `warm` module defines the messages.
Anything unexpected here, even a word printed at start-up, makes the runner start tasks cold.

Keep this file short. Python frees its syntax tree as each fork exits, which copies those pages.
"""

import _subagent_preload  # noqa: F401 (It comes first, to see `sys.modules` as a cold start would.)
import _subagent_script as script

__name__ = "_subagent_server"  # `__main__` will be the task's script.
run_script = script.serve()
# The script is run from the top level, so that it has only this one frame above it.
try:
    run_script()
except BaseException as error:
    script.raised.append(error)
del run_script  # It holds the script's globals, which would delay the closing of its files.
script.finish()
