"""The ways in which libpq lets a user say where the database is, and what may stand in between."""

import contextlib
import socket
import traceback

import pytest
from muster.store.errors import DatabaseAway, DatabaseRefusal, StoreError
from muster.store.shared.connection import DatabaseLink
from postgres_rig import PASSWORD
from service_rig import wait_until

pytestmark = pytest.mark.postgres


def shown(url, setting="application_name"):
    with contextlib.closing(DatabaseLink(url)) as link:
        link.open(60)
        with link.using(60) as connection:
            return connection.execute(f"SHOW {setting}").fetchone()[0]


@pytest.fixture
def write_service(postgres, tmp_path, monkeypatch):
    def write(**more):
        words = {"host": postgres.host, "port": postgres.port, "user": "muster", "password": PASSWORD}
        lines = (f"{key}={value}\n" for key, value in (words | {"dbname": "postgres"} | more).items())
        (tmp_path / "services").write_text("[log]\n" + "".join(lines))

    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    return write


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("postgresql://muster@one/log", "one/log"),
        ("postgresql://muster@one,two/log", "one,two/log"),
        ("postgresql://muster@one:1,two:2/log", "one:1,two:2/log"),
        ("postgresql://muster@[::1]:1/log", "[::1]:1/log"),
        ("hostaddr=127.0.0.1,127.0.0.2 port=1 dbname=log", "127.0.0.1:1,127.0.0.2:1/log"),
    ],
)
def test_messages_name_the_database_as_a_url_would(url, name):
    assert DatabaseLink(url).name == name


def test_a_service_comes_before_the_environment_and_the_defaults(postgres, write_service, monkeypatch):
    write_service(application_name="theirs")
    monkeypatch.setenv("PGHOST", "127.0.0.2")
    assert shown("service=log") == "theirs"
    assert DatabaseLink("service=log").name == f"{postgres.host}:{postgres.port}/postgres"


def test_a_server_of_a_service_that_never_answers_is_passed_over(postgres, write_service):
    with socket.create_server((postgres.host, 0)) as mute:
        ports = f"{mute.getsockname()[1]},{postgres.port}"
        write_service(host=f"{postgres.host},{postgres.host}", port=ports, connect_timeout=2)
        assert shown("service=log") == "muster"


def test_a_bare_url_needs_the_environment_to_name_a_server(write_service, monkeypatch):
    write_service()
    with pytest.raises(StoreError, match="takes a URL"):
        DatabaseLink("postgresql://")
    monkeypatch.setenv("PGSERVICE", "log")
    assert shown("postgresql://") == "muster"


def test_a_password_that_is_misplaced_in_the_environment_is_not_shown(postgres, monkeypatch):
    monkeypatch.setenv("PGDATABASE", url := postgres.url(""))
    with pytest.raises(StoreError, match="PGDATABASE") as raised:
        shown(url)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("kind", ["any", "prefer-standby"])
def test_only_a_server_that_takes_writes_is_used_whatever_the_url_says(postgres, kind):
    options = f"?target_session_attrs={kind}&options=-cdefault_transaction_read_only%3Don"
    with pytest.raises(DatabaseAway, match="read-only"):
        shown(postgres.url("postgres") + options)


@pytest.mark.parametrize("option", ["hostaddr=word", "sslrootcert=system&sslmode=require", "options=word"])
def test_an_option_that_can_never_work_is_not_waited_out(postgres, option):
    with pytest.raises(DatabaseRefusal):
        shown(f"{postgres.url('postgres')}?{option}")


def test_a_pooler_must_be_in_session_mode(postgres):
    with postgres.pooler("session") as port:
        assert shown(postgres.url("postgres", port), "lock_timeout") == "2s"
    with postgres.pooler("transaction") as port, pytest.raises(DatabaseRefusal, match="session mode"):
        shown(postgres.url("postgres", port))


def test_a_pooler_is_not_believed_that_its_server_takes_writes(postgres, database):
    with postgres.pooler("session") as port:
        assert shown(postgres.url(database, port)) == "muster"
        postgres.sql(f"ALTER DATABASE {database} SET default_transaction_read_only = on")
        postgres.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database}'")
        wait_until(lambda: not postgres.sql(f"SELECT 1 FROM pg_stat_activity WHERE datname = '{database}'"), "its end")
        with pytest.raises(DatabaseAway, match="read-only"):
            shown(postgres.url(database, port))
