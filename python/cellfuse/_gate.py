"""Keeps the process from exiting or forking while another thread is in native code.

An exit would destroy the library's tables under a daemon thread, and a forked child would inherit
locks that nobody releases. Both wait for each running conversion to finish its current stage.
"""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Held while the gate is closed. The thread that closed it can still pass.
_entrance = threading.RLock()
_changed = threading.Condition()
_inside: set[int] = set()


def _enter() -> None:
    with _entrance, _changed:
        _inside.add(threading.get_ident())


def _leave() -> None:
    with _changed:
        _inside.discard(threading.get_ident())
        _changed.notify_all()


@contextmanager
def inside() -> Iterator[None]:
    try:
        _enter()
        yield
    finally:
        _leave()


@contextmanager
def outside() -> Iterator[None]:
    """Between two stages, where native code holds no lock."""
    try:
        _leave()
        yield
    finally:
        _enter()


def _close() -> None:
    _entrance.acquire()
    with _changed:
        _changed.wait_for(lambda: _inside <= {threading.get_ident()})


def _open_in_child() -> None:
    global _changed  # A thread that the child lacks may have held it.
    _changed = threading.Condition()
    _entrance.release()


atexit.register(_close)
os.register_at_fork(before=_close, after_in_parent=_entrance.release, after_in_child=_open_in_child)
