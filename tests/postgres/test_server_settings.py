"""What an operator may set, or do, on the server."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from muster.store.errors import DatabaseAway, DatabaseRefusal, Deposed, InDoubt, OtherHistory
from muster.store.log import Record
from muster.store.shared.connection import DatabaseLink
from muster.store.shared.joining import begin_alone, join
from service_rig import wait_until

pytestmark = pytest.mark.postgres
RECORD = Record(1, 0, b"one")
HOLDER = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 'muster_head'::regclass"


def cancelled(postgres, work, *args, waiting_for="SyncRep"):
    """A commit that was waiting for its synchronous copy then succeeds."""
    cancel = f"SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = '{waiting_for}'"
    with ThreadPoolExecutor() as pool:
        doing = pool.submit(work, *args)
        wait_until(lambda: doing.done() or postgres.sql(cancel), "the wait")
        return doing.result()


@pytest.fixture
def link(url):
    yield (link := DatabaseLink(url))
    link.close()


def test_a_commit_whose_wait_for_the_copy_is_cancelled_stays_in_doubt(postgres, database, url, tmp_path):
    postgres.sql(f"ALTER DATABASE {database} SET client_min_messages = 'error'")
    with begin_alone(tmp_path / "a", url, "a") as log:
        with postgres.lacking_its_copy():
            with pytest.raises(InDoubt, match="synchronous standby"):
                cancelled(postgres, log.append, [RECORD])
            with pytest.raises(DatabaseAway, match="synchronous standby"):
                cancelled(postgres, log.check_in)
            assert log.head == 0
        log.check_in()
        assert log.head == 1


def test_a_deposed_leader_does_not_vouch_for_a_commit_that_no_copy_has(postgres, url, tmp_path):
    with begin_alone(tmp_path / "a", url, "a") as log, join(tmp_path / "b", url) as standby:
        with postgres.lacking_its_copy():
            with pytest.raises(InDoubt):
                cancelled(postgres, log.append, [RECORD])
            standby.follow()
            with pytest.raises(DatabaseAway):
                cancelled(postgres, standby.claim, "b")
            with pytest.raises(DatabaseAway):
                cancelled(postgres, log.check_in)
        with pytest.raises(Deposed) as raised:
            log.check_in()
        assert raised.value.landed


def test_commits_stay_synchronous_when_the_server_is_reloaded(postgres, link):
    link.open(60)
    with postgres.set("synchronous_commit", "off"), link.using(60) as connection:
        assert connection.execute("SHOW synchronous_commit").fetchone() == ("on",)


@pytest.mark.parametrize(
    ("name", "given", "used"),
    [
        ("synchronous_commit", "off", "on"),
        ("synchronous_commit", "local", "local"),
        ("synchronous_commit", "remote_apply", "remote_apply"),
        ("default_transaction_isolation", "serializable", "read committed"),
        ("lock_timeout", "1ms", "2s"),
        ("idle_session_timeout", "1min", "0"),
        ("transaction_timeout", "1min", "0"),
    ],
)
def test_the_session_has_its_own_settings(postgres, name, given, used):
    if not postgres.sql(f"SELECT current_setting('{name}', true)")[0][0]:
        used = None  # This release has no such limit.
    options = f"?options=-c{name}%3D{given}" if used else ""
    link = DatabaseLink(postgres.url("postgres") + options)
    link.open(60)
    with link.using(60) as connection:
        assert connection.execute("SELECT current_setting(%s, true)", [name]).fetchone() == (used,)
    link.close()


def test_a_commit_outlasts_each_kind_of_error_and_gets_in_once(postgres, database, url, tmp_path):
    passing = "SerializationFailure DeadlockDetected ReadOnlySqlTransaction AdminShutdown DiskFull QueryCanceled"
    names = [*passing.split(), "IdleInTransactionSessionTimeout", "InsufficientPrivilege"]
    with begin_alone(tmp_path / "a", url, "a") as log:
        for seq, name in enumerate(names, 1):
            fail = f"BEGIN RAISE 'trouble' USING ERRCODE = '{getattr(psycopg.errors, name).sqlstate}'; END"
            postgres.sql(
                f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $${fail}$$;"
                "CREATE TRIGGER fail BEFORE INSERT ON muster_records EXECUTE FUNCTION fail()",
                database,
            )
            with pytest.raises(InDoubt, match="trouble") as raised:
                log.append([RECORD._replace(seq=seq)])
            assert isinstance(raised.value.__cause__, DatabaseRefusal) == (name == "InsufficientPrivilege")
            postgres.sql("DROP FUNCTION fail CASCADE", database)
            log.check_in()
            assert log.head == seq
    assert postgres.sql("SELECT count(*) FROM muster_records", database) == [(len(names),)]


def test_a_leader_whose_commit_is_cancelled_does_not_seem_to_have_died(postgres, database, url, tmp_path):
    with begin_alone(tmp_path / "a", url, "a") as log, join(tmp_path / "b", url) as standby:
        with psycopg.connect(url) as blocker, pytest.raises(InDoubt, match="canceling statement"):
            blocker.execute("LOCK muster_records")
            cancelled(postgres, log.append, [RECORD], waiting_for="relation")
        holder = postgres.sql(HOLDER, database)
        log.check_in()
        assert postgres.sql(HOLDER, database) == holder != []
        assert not standby.follow().is_vacant and standby.head == 1


def test_tables_that_have_left_the_search_path_are_not_called_restored(postgres, database, url, tmp_path):
    with begin_alone(tmp_path / "a", url, "a") as log:
        postgres.sql("ALTER SCHEMA public RENAME TO elsewhere", database)
        with pytest.raises(OtherHistory, match="search_path"):
            log.check_in()
