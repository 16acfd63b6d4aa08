"""One LMDB handle for each log in a process, since LMDB allows no second, with a map that grows as needed."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import lmdb

from .errors import Damaged, StoreError, damaged_log
from .folder import Folder
from .process_ids import reader_table

Transaction: TypeAlias = "lmdb.Transaction[bytes]"
T = TypeVar("T")

MIN_MAP_BYTES = 16 << 20
_COMMITS_BETWEEN_READER_CHECKS = 32  # A killed reader pins every page freed after it, until it is cleared.

_shared: "weakref.WeakValueDictionary[tuple[int, int], Environment]" = weakref.WeakValueDictionary()
_shared_lock = threading.Lock()


class Environment:
    """Transactions are short and take turns, so that the map can be resized or reopened between any two."""

    def __init__(self, folder: Folder, identity: tuple[int, int]) -> None:
        self.lock = threading.RLock()
        self.has_writer = False
        self.folder = folder
        self._data_file = str(folder.data_file)
        self._identity = identity
        self._env: lmdb.Environment | None = None
        self._users = 0
        self._sync = self._syncs_root = True
        self._file_bytes = 0
        self._commits = 0

    @classmethod
    def acquire(cls, folder: Folder) -> "Environment":
        status = os.stat(folder.data_file)
        identity = status.st_dev, status.st_ino
        with _shared_lock:
            environment = _shared.get(identity)
            if environment is None:
                environment = _shared[identity] = cls(folder, identity)
            environment._users += 1
            return environment

    def release(self) -> None:
        with _shared_lock, self.lock:
            self._users -= 1
            if not self._users:
                self._close()
                del _shared[self._identity]

    def start_writing(self, *, sync: bool, syncs_root: bool) -> None:
        with self.lock:
            self._close()
            self.has_writer, self._sync, self._syncs_root = True, sync, syncs_root

    def stop_writing(self) -> None:
        with self.lock:
            self._close()
            self.has_writer = False

    def read(self, work: Callable[[Transaction], T]) -> T:
        with self.lock:
            while True:
                env = self._opened()
                try:
                    with env.begin() as transaction:
                        return work(transaction)
                except lmdb.MapResizedError:
                    self._grow(env)
                except lmdb.ReadersFullError:
                    if not env.reader_check():
                        raise StoreError(f"too many processes are reading {self.folder.path}; try again") from None

    def write(self, work: Callable[[Transaction], T]) -> T:
        """`work` runs again if the map had to grow."""
        with self.lock:
            while True:
                env = self._opened()
                try:
                    if self._commits % _COMMITS_BETWEEN_READER_CHECKS == 0:
                        env.reader_check()
                    self._commits += 1
                    with env.begin(write=True) as transaction:
                        return work(transaction)
                except lmdb.MapFullError:
                    self._grow(env)
                except lmdb.Error:
                    self._close()  # After a failed write of its header, LMDB refuses everything until reopened.
                    raise

    def sync(self) -> None:
        with self.lock:
            self._opened().sync(True)

    def looks_cut_short(self) -> bool:
        """Only a hint: LMDB need not write its last pages if they are free."""
        with self.lock:
            env = self._opened()
            needed = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
            return os.stat(self.folder.data_file).st_size < needed

    def _opened(self) -> lmdb.Environment:
        self.check_file()
        if self._env is None:
            try:
                self._env = self._open(lock=True)
            except lmdb.Error:
                if self.has_writer or os.access(reader_table(self.folder.path), os.W_OK):
                    raise
                self._env = self._open(lock=False)  # A read-only copy, where a reader cannot sign in.
        return self._env

    def _open(self, *, lock: bool) -> lmdb.Environment:
        return lmdb.open(
            str(self.folder.log),
            map_size=max(MIN_MAP_BYTES, 2 * self._file_bytes),
            readonly=not self.has_writer,
            sync=self._sync,
            metasync=self._syncs_root,
            lock=lock,
            create=False,
            mode=0o600,
        )

    def check_file(self) -> None:
        """Touching a mapped page that has been cut off is SIGBUS, and a commit to a deleted file is lost."""
        try:
            status = os.stat(self._data_file)
        except FileNotFoundError:
            raise damaged_log(self.folder.path, "log/data.mdb was removed while in use") from None
        if (status.st_dev, status.st_ino) != self._identity:
            raise Damaged(f"the log in {self.folder.path} was replaced while in use; start again")
        if status.st_size < self._file_bytes:
            raise damaged_log(self.folder.path, f"log/data.mdb was cut at byte {status.st_size} while in use")
        self._file_bytes = status.st_size

    def _grow(self, env: lmdb.Environment) -> None:
        try:
            env.set_mapsize(2 * env.info()["map_size"])
        except lmdb.Error:
            self._close()  # A failed resize leaves the handle unusable.
            raise

    def _close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = None
