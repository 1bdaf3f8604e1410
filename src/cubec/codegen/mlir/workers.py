"""Where LLVM runs: on the caller's thread, on a thread of its own, or in a process of its own.

LLVM recurses along chains of values and blocks, so a large module would overflow the caller's stack. And
nothing stops a call into it but the end of its process, so a module that takes seconds gets one.
"""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

_SMALL_TEXT = 128 << 10
"""The bytes of LLVM IR that any thread's stack has room for."""
_SLOW_TEXT = 1 << 20
"""These take LLVM over a second, and a process starts in a twentieth of that."""
_STACK_BYTES = 255 << 20
"""Python on Windows takes no more."""
_BROKEN_PIPE = OSError if sys.platform == "win32" else BrokenPipeError
"""Windows reports one as an invalid argument."""
_setting = threading.Lock()

_Outcome = tuple[Any, Exception | None]
_Ask = Callable[..., Any]
"""Takes the name of a method of `LlvmModule`, and its arguments."""


class Optimised:
    """A module after LLVM's passes."""

    def __init__(self, ask: _Ask) -> None:
        self._ask = ask

    def text(self) -> str:
        return str(self._ask("text"))

    def assembly(self) -> str:
        return str(self._ask("assembly"))

    def object_code(self) -> bytes:
        return bytes(self._ask("object_code"))


@contextmanager
def optimise(
    text: str, triple: str, cpu: str, features: str, opt_level: int, quick: bool = False
) -> Iterator[Optimised]:
    """With `quick`, the passes do the least, and the code is slow."""
    with _loaded(text, triple, cpu, features, opt_level, quick) as ask:
        ask("optimise", opt_level, quick)
        yield Optimised(ask)


def assemble(text: str, triple: str, cpu: str, features: str, opt_level: int) -> str:
    """The assembly of LLVM IR that is optimised already."""
    with _loaded(text, triple, cpu, features, opt_level, quick=False) as ask:
        return str(ask("assembly"))


@contextmanager
def _loaded(text: str, triple: str, cpu: str, features: str, opt_level: int, quick: bool) -> Iterator[_Ask]:
    # In a frozen or embedded Python, `sys.executable` is some other program.
    has_python = os.path.basename(sys.executable or "").lower().startswith("python")
    worker = _in_a_process() if len(text) > _SLOW_TEXT and has_python else _here(len(text) > _SMALL_TEXT)
    with worker as ask:
        ask("load", text, triple, cpu, features, opt_level, quick)
        yield ask


@contextmanager
def _here(is_large: bool) -> Iterator[_Ask]:
    from cubec.codegen.mlir.llvm import LlvmModule

    module = LlvmModule()

    def ask(method: str, *arguments: object) -> Any:
        work = partial(getattr(module, method), *arguments)
        return _on_a_thread(work) if is_large else work()

    yield ask


@contextmanager
def _in_a_process() -> Iterator[_Ask]:
    import subprocess

    home = __file__.rsplit(os.sep, __name__.count(".") + 1)[0]
    process = subprocess.Popen(
        [sys.executable, "-P", "-S", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, sys.path), home])},
        # What Ctrl-C means is for the caller's handler to say.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    requests, replies = process.stdin, process.stdout
    assert requests and replies

    def ask(*request: object) -> Any:
        try:
            pickle.dump(request, requests)
            requests.flush()
            reply = _on_a_thread(partial(pickle.load, replies))
        except (_BROKEN_PIPE, EOFError, pickle.UnpicklingError):
            status = process.wait()
            error = MemoryError if sys.platform != "win32" and status == -signal.SIGKILL else RuntimeError
            raise error(f"LLVM's process ended with status {status}") from None
        return _result(*reply)

    with suppress(_BROKEN_PIPE), process:
        try:
            yield ask
        finally:
            process.kill()
            process.wait()


def serve() -> None:
    """The other end of `_in_a_process`. It keeps reading, so that it ends as soon as its parent does."""
    from cubec.codegen.mlir.llvm import LlvmModule

    module = LlvmModule()

    def reply(outcome: _Outcome) -> None:
        pickle.dump(outcome, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            method, *arguments = pickle.load(sys.stdin.buffer)
            _start(partial(getattr(module, method), *arguments), reply)
    os._exit(0)


def _on_a_thread(work: Callable[[], Any]) -> Any:
    """Ctrl-C ends the wait. On Windows it would end neither a read nor a wait that has no timeout."""
    from queue import Empty, SimpleQueue

    replies: SimpleQueue[_Outcome] = SimpleQueue()
    _start(work, replies.put)
    # Not `join`: once that is interrupted, Python no longer waits for the thread at exit.
    while True:
        with suppress(Empty):
            return _result(*replies.get(timeout=0.05))


def _start(work: Callable[[], Any], reply: Callable[[_Outcome], None]) -> None:
    """Runs it on a thread with a large stack."""

    def run() -> None:
        try:
            value = work()
        except Exception as error:
            reply((None, error))
        else:
            reply((value, None))

    # Python has only one setting, for all new threads.
    with _setting:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            # At exit LLVM's globals are destroyed, which a daemon thread would still be using.
            threading.Thread(target=run, name="cubec-llvm", daemon=False).start()
        finally:
            threading.stack_size(usual)


def _result(value: Any, error: Exception | None) -> Any:
    if error:
        raise error
    return value
