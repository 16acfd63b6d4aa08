"""Work in a forked child gives its result whatever befalls the child, and leaves no process behind."""

import errno
import os
import signal

import pytest
from muster.policy.index import Books
from muster.replay.aside import aside
from muster.state.model import Cluster


@pytest.fixture
def books():
    return Books(Cluster())


@pytest.fixture(autouse=True)
def children(monkeypatch):
    """Each must be gone by the end of the test."""
    pids, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: pids.append(fork()) or pids[-1])
    yield pids
    for pid in pids:
        with pytest.raises(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def test_a_child_uses_up_only_its_own_copy_and_may_send_more_than_a_pipe_holds(books, children):
    def work(spare):
        spare.state.seq = 7
        return os.getpid(), "x" * 1_000_000

    with aside(work, books) as result:
        assert result() == (children[0], "x" * 1_000_000)
    assert books.state.seq == 0


def test_without_books_nothing_is_forked(children):
    with aside(lambda spare: (os.getpid(), spare), None) as result:
        assert (result(), children) == ((os.getpid(), None), [])


def test_the_work_of_a_child_that_is_killed_is_done_by_its_parent(books):
    with aside(lambda spare: os.kill(os.getpid(), signal.SIGKILL) if spare else "here", books) as result:
        assert result() == "here"


def test_the_work_is_done_when_no_process_can_be_had(books, monkeypatch):
    def refuse():
        raise OSError(errno.EAGAIN, "no more processes")

    monkeypatch.setattr(os, "fork", refuse)
    with aside(lambda spare: spare or "here", books) as result:
        assert result() == "here"


def test_a_fault_in_the_work_is_raised_in_the_parent(books):
    with pytest.raises(ZeroDivisionError), aside(lambda _: 1 / 0, books) as result:
        result()


def test_a_child_that_is_no_longer_wanted_is_ended(books, children):
    with pytest.raises(KeyboardInterrupt), aside(lambda _: signal.pause(), books):
        raise KeyboardInterrupt
    assert len(children) == 1
