"""A replica's log. A record reaches its LMDB only once PostgreSQL has committed it."""

import contextlib
import secrets
import threading
from collections.abc import Iterable
from pathlib import Path

from ..errors import DatabaseAway, Deposed, InDoubt, OtherHistory, Stranded, WriteFailed
from ..files import write_atomically, write_failed
from ..folder import HISTORY_FILE, Folder
from ..log import Log, Record
from ..records import checked_header
from ..table import BadRecord
from .tables import Mandate, SharedHead, Tables, checksum_of

_KEEP = "to keep the history, stop every replica, and start the one with the longest log first, on an empty database"


def damaged_database(name: str, what: str) -> OtherHistory:
    return OtherHistory(f"the log in the database {name} is damaged: {what}; {_KEEP}")


class SharedLog(Log):
    """It follows until it has claimed an epoch, and from then on it leads. All but `append` may wait to connect."""

    _syncs_root = False  # The database has the last commit.

    def __init__(self, folder: Path, tables: Tables, *, sync: bool = True) -> None:
        # Damage anywhere can be mended from the database, so it is worth looking for.
        super().__init__(Folder(folder), write=True, sync=sync, probing="always")
        self.database = tables.link.name
        self.seen: SharedHead | None = None  # When it was last looked at.
        self.mandate: Mandate | None = None
        self._tables = tables
        self._in_use = threading.RLock()
        self._unsettled: dict[int, list[bytes]] = {}  # Perhaps in the database. By the head that they follow.
        self._awaits_its_disk = False  # They are in the database, and not yet in LMDB.
        self._claimed: Mandate | None = None  # Perhaps.
        self._tidied_at = (0, 0)  # The base and the newest snapshot, when the database last had both and no more.

    def follow(self) -> SharedHead:
        """Copy some of what it lacks. An empty database is first given all that the folder has."""
        with self._in_use:
            tables = self._tables
            tables.connect(self._claimed)
            if (shared := tables.look()) is None and self.seen is None:
                self._share_the_whole_log()
                shared = tables.look()
            shared = self._require_progress(shared)
            if self._claimed == (shared.epoch, shared.token):
                self.mandate = self._claimed
            elif self._claimed is not None:
                self._claimed = self.mandate = None
                tables.link.close()  # It holds a lock that is not its own.
                return self.follow()
            self._copy_from(shared)
            if self.seen is None and self._history() != shared.history:
                self._write_file(self.folder / HISTORY_FILE, shared.history.encode())
            self.seen = shared
            return shared

    def fetch_snapshots(self) -> None:
        with self._in_use:
            for seq, size in self._tables.snapshot_sizes().items():
                is_wanted = self.first <= seq <= self.head and seq not in self.snapshots.seqs()
                if is_wanted and (file := self._tables.snapshot(seq, size)):
                    self._write_file(self.snapshots.path(seq), file)

    def claim(self, leader: str) -> bool:
        """Depose whoever led when it last followed. If the answer is lost, `follow` finds it out."""
        with self._in_use:
            assert self.seen is not None and self.seen.head == self.head
            self._claimed = Mandate(self.seen.epoch + 1, secrets.token_hex(8))
            if self._tables.claim(self.seen, leader, self._claimed):
                self.mandate = self._claimed
                self.seen = self.seen._replace(leader=leader, **self.mandate._asdict())
            return self.mandate is not None

    def append(self, records: Iterable[Record]) -> None:
        """After InDoubt, call `check_in` until it returns, and then this again with the same records."""
        with self._in_use:
            if values := self.packed([record for record in records if record.seq > self.head]):
                self._unsettled = {self.head: values}
                try:
                    self._settle()
                except (DatabaseAway, Deposed, OtherHistory, WriteFailed) as error:
                    raise InDoubt(str(error)) from error

    def check_in(self) -> None:
        """As the leader: show that it lives, learn that it still leads, and finish a commit that is in doubt."""
        with self._in_use:
            self._tables.connect(self.mandate)
            self._settle()

    def tidy(self) -> None:
        """As the leader: bring the database's base and newest snapshot a step nearer to the folder's."""
        with self._in_use:
            tables, base, seqs = self._tables, self.first, self._snapshots_to_share()
            if self.mandate is None or self._tidied_at == (now := (base, max(seqs, default=0))):
                return
            if (shared := tables.look()) is None or shared.token != self.mandate.token:
                return
            for seq in seqs:
                is_the_base = seq == base > shared.first
                is_the_newest = seq > max(tables.snapshot_sizes(), default=0)
                if (is_the_base or is_the_newest) and (file := self._sound_file(seq)):
                    tables.keep_snapshot(self.mandate, seq, file, is_the_base)
            if not tables.drop_some_before_the_base():
                self._tidied_at = now

    def resign(self) -> None:
        """Another replica may take over at once."""
        with self._in_use:
            self._tables.link.close()

    def close(self) -> None:
        self.resign()
        super().close()

    def _share_the_whole_log(self) -> None:
        files = {seq: file for seq in self._snapshots_to_share() if (file := self._sound_file(seq))}
        if self.first > 1:
            self.snapshots.read(self.first)  # Without it, nobody could replay the rest.
        values = (value for _, _, value in self.stored_values())
        self._tables.begin_log(self.first, self.head, self._checksum(), values, self.size_bytes, files)

    def _settle(self) -> None:
        assert self.mandate is not None
        values = self._unsettled.get(self.head, [])  # A write to LMDB can fail and yet move the head.
        # While its own disk fails it only reads, so that a standby finds it silent and takes over.
        if self._awaits_its_disk or not self._share(self.mandate, values):
            shared = self._require_progress(self._tables.look())
            if shared.epoch > self.mandate.epoch:
                landed = self._tables.holds(self.head + len(values), values[-1]) if values else None
                raise Deposed(f"{shared.leader} has taken over the log in {self.database}", landed)
            if not self._awaits_its_disk:
                raise self._restored(shared)
        self._awaits_its_disk = True
        self.append_stored(values)
        self._unsettled, self._awaits_its_disk = {}, False

    def _share(self, mandate: Mandate, values: list[bytes]) -> bool:
        if self._tables.append(mandate, self.head, self._checksum(), values):
            return True
        # An earlier try may have got in. Seeing that is not enough: only a write waits for a synchronous copy.
        return bool(values) and self._tables.append(mandate, self.head + len(values), checksum_of(values[-1]), [])

    def _require_progress(self, shared: SharedHead | None) -> SharedHead:
        """A database never goes back, unless it was restored or has failed over to a copy that lagged."""
        seen = self.seen
        if shared is None or (seen and (shared.history != seen.history or shared.epoch < seen.epoch)):
            raise self._restored(shared)
        if seen and shared.head < max(seen.head, self.head):
            raise self._restored(shared)
        return shared

    def _copy_from(self, shared: SharedHead) -> None:
        head, checksum = self.head, self._checksum()
        if head >= shared.head:
            if head > shared.head and self.first <= shared.head and self.checksum_at(shared.head) == shared.checksum:
                raise self._restored(shared)
            follows_on = (head, checksum) == (shared.head, shared.checksum)
        elif head + 1 >= shared.first and (values := self._tables.values(head + 1, shared.head)):
            header = checked_header(head + 1, values[0])
            if follows_on := header is None or header.previous == checksum:
                try:
                    self.append_stored(values)
                except BadRecord as error:
                    raise damaged_database(self.database, str(error)) from None
        elif head + 1 >= self._require_progress(self._tables.look()).first:  # Retention may have just moved it.
            raise damaged_database(self.database, f"record {head + 1} is missing")
        elif not head or self._history() == shared.history:
            raise Stranded(
                f"the database {self.database} no longer keeps the records that follow those in {self.folder}"
            )
        else:
            follows_on = False
        if not follows_on:
            if self._history() == shared.history:
                raise self._restored(shared)
            raise OtherHistory(
                f"{self.folder} holds another history than the database {self.database}, and neither was changed. "
                "To join that log, give --data an empty folder; to share this one, give --shared-log an empty database"
            )

    def _restored(self, shared: SharedHead | None) -> OtherHistory:
        cause = "It was restored to an earlier moment, or the folder was used without it"
        if shared is None:
            cause = "It was restored to an earlier moment, or its tables were emptied or are not on the search_path"
        return OtherHistory(
            f"the database {self.database} lacks records that {self.folder} has seen: it ends at record "
            f"{shared.head if shared else 0} and the folder at {self.head}. {cause}. Neither was changed; {_KEEP}. "
            "To give those records up, start every replica with an empty folder"
        )

    def _checksum(self) -> int:
        return self._bounds().checksum

    def _history(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / HISTORY_FILE).read_text(errors="replace")
        return ""

    def _snapshots_to_share(self) -> list[int]:
        seqs = [seq for seq in self.snapshots.seqs() if self.first <= seq <= self.head]
        return sorted({*seqs[-1:], *(seq for seq in seqs if seq == self.first)})

    def _sound_file(self, seq: int) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):  # Thinned meanwhile.
            return self.snapshots.path(seq).read_bytes() if self.snapshots.is_sound(seq) else None
        return None

    def _write_file(self, path: Path, data: bytes) -> None:
        try:
            path.parent.mkdir(0o700, exist_ok=True)
            write_atomically(path, data)
        except OSError as error:
            raise write_failed(path.name, self.folder, error) from error
