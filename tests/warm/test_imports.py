"""Preloading cannot be seen: a script finds the modules that it would find cold."""

import pytest

from .comparison import cases, preloadable
from .support import result

MODULES = "print(*sorted(sys.modules), sep='\\n')"
PROGRAMS = {
    "at_start": f"import sys; {MODULES}",
    "after_imports": f"import sys, json, logging, subprocess, urllib.request; {MODULES}",
    "package_without_children": """
        import concurrent, email, importlib, urllib
        for package in [concurrent, email, importlib, urllib]:
            print([name for name in sorted(vars(package)) if name[0] != "_"])
        import urllib.parse
        print(hasattr(urllib, "parse"), hasattr(urllib, "request"))
    """,
    "import_module": """
        import importlib, importlib.util, sys
        print(importlib.util.find_spec("csv").origin, "csv" in sys.modules)
        module = importlib.import_module("email.parser")
        print(module.__spec__.name, sys.modules["email"].parser is module)
    """,
    "imported_again": """
        import sys, shlex
        first, shlex.mark = shlex, 1
        del sys.modules["shlex"]
        import shlex
        print(shlex is first, hasattr(shlex, "mark"))
    """,
    "reloaded": "import importlib, json; json.dumps = None; print(importlib.reload(json).dumps(1))",
    "blocked": """
        import sys
        sys.modules["_json"] = sys.modules["ssl"] = None
        import http.client, json
        print(json.decoder.c_scanstring, hasattr(http.client, "HTTPSConnection"))
    """,
    "patched_function": """
        import os, time
        os.urandom, time.monotonic = bytes, lambda: 5
        import queue, random
        print(random.SystemRandom().random(), queue.time())
    """,
    "patched_class": """
        import socket
        class Patched(socket.socket): pass
        socket.socket = Patched
        import ssl
        print(ssl.SSLSocket.__mro__)
    """,
    "patched_builtin": """
        import builtins
        builtins.open = lambda *_: "patched"
        import tokenize, tarfile
        print(tarfile.bltn_open("a"))
    """,
    "patched_constant": """
        import string
        string.ascii_letters = "ab"
        import email.quoprimime, email.parser
        print(email.quoprimime.ascii_letters)
    """,
    "replaced_stderr": """
        import io, sys
        sys.stderr = io.StringIO()
        import logging
        logging.error("caught")
        print(sys.stderr.getvalue())
    """,
    "changed_environment": """
        import os, time
        os.environ.update(TZ="XYZ-3", TMPDIR=os.path.abspath("out"))
        time.tzset()
        import tempfile, _strptime
        print(tempfile.gettempdir(), time.strptime("XYZ", "%Z").tm_isdst)
    """,
    "import_hook": """
        import sys
        class Finder:
            def find_spec(name, *_): print(name)
        sys.meta_path.insert(0, Finder)
        import csv
    """,
    "empty_path": """
        import sys
        sys.path.clear()
        try: import csv
        except ImportError as error: print(error)
    """,
    "first_in_a_thread": """
        import _thread
        done = _thread.allocate_lock()
        done.acquire()
        def work():
            import json
            print(json.dumps([1]))
            done.release()
        _thread.start_new_thread(work, ())
        done.acquire()
    """,
    "first_in_a_fork": """
        import os
        if os.fork() == 0:
            import threading
            print(threading.main_thread().native_id == os.getpid())
        else:
            os.wait()
    """,
    "abstract_classes": """
        import collections.abc as abc, array
        print(issubclass(array.array, abc.MutableSequence))
        import decimal, numbers
        print(issubclass(decimal.Decimal, numbers.Number))
    """,
}
SHADOW = "print('the shadow of', __name__)\ndef bisect(): pass"


@cases(PROGRAMS)
def test_importing(compare, code):
    result(compare(code))


def test_each_module_brings_what_it_would_cold(compare):
    code = f"""
        import sys
        for name in {preloadable()}:
            before = set(sys.modules)
            try: __import__(name)
            except ImportError: pass
            print(name, sorted(sys.modules.keys() - before))
    """
    result(compare(code))


@pytest.mark.parametrize("inline", [False, True], ids=["script", "inline"])
@pytest.mark.parametrize("file", ["bisect.py", "bisect/__init__.py"])
def test_a_sibling_shadows_a_module_that_another_imports(compare, file, inline):
    assert "shadow" in result(compare("import random", inline, {file: SHADOW}))


@pytest.mark.parametrize(
    "edit, shadows",
    [
        ("sys.path.insert(0, 'lib')", True),
        ("sys.path.append('lib')", False),
        ("os.chdir('lib')", True),
    ],
)
def test_the_path_is_edited(compare, edit, shadows):
    code = f"import os, sys; {edit}; import csv"
    assert ("shadow" in result(compare(code, True, {"lib/csv.py": SHADOW}))) == shadows


def test_a_traceback_through_an_import(compare):
    files = {"first.py": "import second", "second.py": "import json; json.loads('')"}
    assert compare("import first", files=files)["status"] == "failed"


def test_a_warning_that_blames_the_importer(compare):
    files = {"old.py": "import warnings; warnings.warn('old', DeprecationWarning, stacklevel=2)"}
    result(compare("import old", files=files))
