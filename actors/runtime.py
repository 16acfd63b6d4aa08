"""A pykka runtime in which actors share one thread. All use of pykka's runtime hooks is here.

Messages are handled one at a time. Those that one handler sends go in order, and each has had all its consequences
before the next is delivered. So no handler runs while an earlier change is still on its way to the books.

An exception is not caught: it ends the turn, and the scheduler then recovers from the log. Actors are made directly
rather than by `start`, because pykka's registry takes linear time to leave.
"""

from __future__ import annotations

import threading
import weakref
from itertools import count
from typing import Any, NoReturn

import pykka


class _LastingRef(pykka.ActorRef[Any]):
    is_alive: Any = True.__bool__  # pykka asks before every message, and this answers without a call to Python.


class PostOffice:
    def __init__(self) -> None:
        self.sent: list[tuple[SerialActor, Any]] = []  # By the handler in hand.
        self.waiting: list[tuple[SerialActor, Any]] = []  # Sent by earlier handlers; the next to go is last.
        self.handling: SerialActor | None = None
        self.closed = threading.Event()  # No actor stops alone: all are dropped with their post office.
        self.addresses = count(1)

    def drain(self) -> None:
        sent, waiting = self.sent, self.waiting
        while sent or waiting:
            if len(sent) > 1:
                waiting += reversed(sent)
                sent.clear()
            actor, envelope = (sent or waiting).pop()
            self.handling = actor
            actor.on_receive(envelope.message)
        self.handling = None


class _Mailbox:
    __slots__ = ("actor", "post")

    actor: Any  # A weak reference, so that a finished actor is freed at once rather than by the collector.
    post: PostOffice

    def put(self, envelope: Any, /) -> None:
        self.post.sent.append((self.actor(), envelope))

    def get(self) -> NoReturn:
        raise NotImplementedError("the post office delivers; an actor does not fetch")

    def empty(self) -> bool:
        return all(actor is not self.actor() for actor, _ in (*self.post.sent, *self.post.waiting))


class SerialActor(pykka.Actor):
    def __init__(self, post: PostOffice) -> None:
        # These are the fields that pykka would set. Its random name and event for each actor take ten times as long.
        self.actor_urn = f"urn:muster:{next(post.addresses)}"
        mailbox = self.actor_inbox = self._create_actor_inbox()
        self.actor_stopped = post.closed
        ref = self._actor_ref = _LastingRef(self)
        mailbox.actor = weakref.ref(self)
        mailbox.post = post
        self.tell = ref.tell

    @staticmethod
    def _create_actor_inbox() -> Any:
        return _Mailbox()

    @staticmethod
    def _create_future() -> NoReturn:
        raise NotImplementedError("`ask` would wait for ever on a shared thread: use `tell`")

    def _start_actor_loop(self) -> None:
        """The post office is the loop."""
