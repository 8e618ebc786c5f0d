"""Programs that use the standard library give the same answer warm and cold."""

from textwrap import dedent

from .comparison import cases
from .support import result

PROGRAMS = {
    "json_re_csv": r"""
        import csv, json, re, sys
        rows = [dict(zip("ab", re.split(r"\W+", line))) for line in ["1, é", "2; y"]]
        writer = csv.DictWriter(open("out/rows.csv", "w", newline=""), "ab")
        writer.writerows(rows)
        print(json.dumps(rows, indent=1), repr(sys.stdin.read()), csv.list_dialects())
    """,
    "logging": """
        import logging, logging.handlers, os, time
        logging.basicConfig(format="%(levelname)s %(processName)s %(threadName)s %(module)s "
                                   "%(funcName)s:%(lineno)d %(message)s")
        held = logging.handlers.MemoryHandler(99, 99, logging.FileHandler("out/log"))
        logging.getLogger("app").addHandler(held)
        logging.getLogger("app").warning("written only at exit")
        print(logging.makeLogRecord({}).process == os.getpid())
    """,
    "logging_clock": """
        import time
        before = time.time()
        import logging
        record = logging.makeLogRecord({})
        print(record.relativeCreated <= (time.time() - before) * 1000 + 0.01)
    """,
    "logging_config": """
        import logging
        print(list(logging.root.manager.loggerDict))
        import logging.config
        logging.config.dictConfig({"version": 1})
        import asyncio, concurrent.futures
        print([logging.getLogger(name).disabled for name in ["asyncio", "concurrent.futures"]])
    """,
    "argparse": """
        import argparse
        parser = argparse.ArgumentParser(exit_on_error=False)
        parser.add_argument("--count", type=int, default=3, help="how many")
        parser.print_help()
        print(parser.parse_args())
    """,
    "subprocess": """
        import os, subprocess
        os.environ["ADDED"] = "here"
        shell = "echo $ADDED; ls /proc/self/fd; grep '^Sig[BI]' /proc/self/status; echo e >&2; exit 3"
        print(subprocess.run(shell, shell=True), os.system("exit 2"))
    """,
    "threading": """
        import queue, threading
        main, box = threading.main_thread(), queue.Queue()
        print(main is threading.current_thread(), main.native_id == threading.get_native_id())
        def late():
            main.join()
            print(threading.current_thread().name, box.get(), main.is_alive())
        threading.Thread(target=late).start()
        box.put(threading.active_count())
    """,
    "asyncio": """
        import asyncio
        async def main():
            child = await asyncio.create_subprocess_exec("echo", "hi", stdout=-1)
            print(await asyncio.gather(child.communicate(), asyncio.to_thread(sum, [1, 2])))
            print(asyncio.current_task().get_name())
        asyncio.run(main())
        main()
    """,
    "multiprocessing": """
        import multiprocessing
        def square(number): return number * number
        if __name__ == "__main__":
            for method in ["fork", "spawn"]:
                pool = multiprocessing.get_context(method).Pool(1)
                print(pool.map(square, range(4)))
                pool.close(); pool.join()
    """,
    "futures": """
        import concurrent.futures as futures, multiprocessing, threading, time
        with futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            print(pool.submit(abs, -1).result())
        def late():
            time.sleep(0.05)
            open("out/late", "w").write(threading.current_thread().name)
        futures.ThreadPoolExecutor(1).submit(late)
    """,
    "sqlite3": """
        import sqlite3
        db = sqlite3.connect("out/db")
        db.executescript("pragma synchronous = off; create table t (a); insert into t values (1)")
        db.execute("insert into t values (2)")
        print(db.execute("select sum(a) from t").fetchall())
    """,
    "ssl": """
        import hashlib, hmac, ssl
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        hello = ssl.MemoryBIO()
        try:
            context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="localhost").do_handshake()
        except ssl.SSLWantReadError:
            print(hello.read(1), context.options, ssl.get_default_verify_paths())
        print(hashlib.sha256(b"a").hexdigest(), hmac.digest(b"k", b"m", "sha1"))
    """,
    "http": r"""
        import http.client, socket, threading, urllib.request
        server = socket.create_server(("127.0.0.1", 0))
        def serve():
            for _ in range(2):
                with server.accept()[0] as peer:
                    peer.sendall(b"HTTP/1.0 200 OK\r\nA: b\r\n\r\n" + peer.recv(9999)[:16])
        threading.Thread(target=serve).start()
        client = http.client.HTTPConnection(*server.getsockname())
        client.request("GET", "/a")
        print(client.getresponse().read())
        reply = urllib.request.urlopen("http://%s:%d/b" % server.getsockname())
        print(reply.status, reply.headers.items(), reply.read())
    """,
    "tempfile": """
        import os, tempfile
        print(tempfile.gettempdir() == os.environ["TMPDIR"])
        directory = tempfile.TemporaryDirectory(dir="out")
        file = tempfile.NamedTemporaryFile(dir="out")
    """,
    "dataclasses_pickle": """
        from __future__ import annotations
        import copy, dataclasses, enum, inspect, pickle, typing
        class Colour(enum.Enum): RED = 1
        @dataclasses.dataclass(order=True)
        class Point:
            x: typing.Optional[int]
            colour: Colour = Colour.RED
        data = pickle.dumps(Point(1))
        print(data, copy.deepcopy(pickle.loads(data)), typing.get_type_hints(Point))
        print(inspect.getsource(Point), inspect.stack()[0].function)
    """,
    "numbers_and_dates": """
        import datetime, decimal, fractions, numbers, random, statistics, time, uuid
        print(decimal.getcontext(), decimal.Decimal(1) / 7, fractions.Fraction("0.25"))
        print(isinstance(decimal.Decimal(1), numbers.Number), statistics.mean([1, 2]))
        print(datetime.datetime.strptime("3 Feb 2001", "%d %b %Y").astimezone(), time.tzname)
        random.seed(1)
        print(random.random(), uuid.uuid5(uuid.NAMESPACE_DNS, "a"))
    """,
    "registries": """
        import copyreg, decimal, fractions, pickle, re
        print(decimal.Decimal("0.5") == fractions.Fraction(1, 2), pickle.dumps(re.compile("a")))
        copyreg.pickle(range, lambda _: (str, ("reduced",)))
        print(pickle.loads(pickle.dumps(range(1))))
    """,
    "archives": """
        import gzip, io, tarfile, zipfile
        archive = zipfile.ZipFile("out/a.zip", "w")
        archive.writestr(zipfile.ZipInfo("a"), "text")
        packed = gzip.GzipFile("out/a.gz", "w", mtime=0)
        packed.write(b"text")
        tar = tarfile.open("out/a.tar", "w")
        tar.addfile(tarfile.TarInfo("a"), io.BytesIO())
    """,
    "unittest": """
        import time, unittest
        time.perf_counter = float
        class Test(unittest.TestCase):
            def test_passes(self): pass
            def test_fails(self): self.assertEqual([1], [2])
        unittest.main(exit=False, verbosity=2)
    """,
    "warnings": """
        import warnings
        print(warnings.filters)
        for _ in range(2): warnings.warn("once", DeprecationWarning)
        (lambda: warnings.warn("from the caller", stacklevel=2))()
        warnings.warn("hidden above the script", DeprecationWarning, stacklevel=2)
        warnings.simplefilter("always")
        open("main.py")
        kept = open("main.py")
    """,
    "tracebacks": """
        import sys, traceback
        traceback.print_stack(limit=1)
        print(sys.exc_info(), hasattr(sys, "last_value"))
        try:
            import json; json.loads("{")
        except ValueError as error:
            traceback.print_exc()
            print(repr(error.__context__))
    """,
    "signals": """
        import os, signal
        print([signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(0, []))
        signal.signal(signal.SIGALRM, lambda *_: print("alarm"))
        signal.raise_signal(signal.SIGALRM)
        print(signal.set_wakeup_fd(-1), os.getpgrp() == os.getpid())
    """,
    "fork": """
        import atexit, os, sys
        atexit.register(print, "exit handler")
        file = open("out/twice", "w")
        file.write("buffered")
        if os.fork() == 0:
            sys.exit(4)
        print(os.wait()[1])
    """,
    "codecs_and_locale": """
        import locale, sys
        print("é".encode("idna"), "é".encode("latin-1"), b"a".decode("utf-8-sig"))
        print(locale.setlocale(locale.LC_ALL), locale.getpreferredencoding())
        print([name for name in sorted(sys.modules) if name.startswith("encodings")])
    """,
}


@cases(PROGRAMS)
def test_a_program(compare, code):
    result(compare(code))


@cases(PROGRAMS)
def test_a_program_behind_an_import_hook(compare, code):
    """As after `import six`: modules are imported afresh, beside the preloaded ones."""
    hook = "import sys; sys.meta_path.append(type('Finder', (), {'find_spec': lambda *_: None}))"
    first, future, rest = dedent(code).partition("from __future__ import annotations\n")
    result(compare(f"{future}{hook}\n{first}{rest}"))


def test_the_helper_with_tools(compare):
    code = """
        import subagent
        subagent.call("write_file", path="out/note", content=subagent.input["text"])
        print(subagent.call_many([("read_file", {"path": "out/note"})] * 2), subagent.__file__)
        print([tool["name"] for tool in subagent.tools()])
        subagent.call("search", pattern="a")
    """
    outcome = compare(code, input={"text": "hello"}, allow_tool=["*_file"])
    assert outcome["status"] == "denied"


def test_the_helper_without_tools(compare):
    code = "import subagent; subagent.result([subagent.input, subagent.tools()])"
    assert result(compare(code, inline=True, input=7)).strip() == "[7, []]"


def test_a_module_really_is_preloaded(compare):
    code = """
        import sys
        sys.addaudithook(lambda event, details: event == "exec" and print("executed"))
        import json, logging, ssl, urllib.request
    """
    assert "executed" in result(compare.cold.cold(code))["text"]
    assert result(compare.preloaded.warm(code))["text"] == ""
