import pytest
from hypothesis import given
from hypothesis import strategies as st
from muster.events.durations import MAX_DURATION_MS, format_duration, format_time, parse_duration
from muster.events.errors import MusterError
from muster.events.quantities import format_amount, format_resources, parse_quantity
from muster.events.resources import MAX_AMOUNT


@pytest.mark.parametrize(
    ("kind", "text", "amount"),
    [
        ("vcore", "2", 2000),
        ("vcore", "500m", 500),
        ("vcore", "1k", 1_000_000),
        ("memory", "010", 10),
        ("memory", " 4 Gi ", 4 * 2**30),
        ("memory", "3M", 3_000_000),
        ("memory", "7Ei", 7 * 2**60),
        ("pods", "0" * 5000, 0),
        ("pods", str(MAX_AMOUNT), MAX_AMOUNT),
    ],
    ids=lambda value: str(value)[:20],
)
def test_quantities(kind, text, amount):
    assert parse_quantity(kind, text) == amount


@pytest.mark.parametrize(
    ("kind", "text", "why"),
    [
        *[("vcore", text, "not a quantity") for text in ("", "0.5", "1e3", "-1", "+1", "1,000", "\u0663")],
        *[("memory", text, "unknown unit") for text in ("1K", "1ki", "1mi", "1GB")],
        ("cpu", "500m", "only for vcore"),
        ("memory", "8Ei", "too large"),
        ("vcore", str(MAX_AMOUNT), "too large"),
        ("memory", "9" * 5000, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_quantities(kind, text, why):
    with pytest.raises(MusterError, match=why):
        parse_quantity(kind, text)


@given(
    st.sampled_from(["vcore", "memory", "nvidia.com/gpu"]),
    st.integers(0, 9000),
    st.sampled_from([1, 1000, 1024, 10**9, 2**30]),
)
def test_a_formatted_amount_reads_back(kind, number, factor):
    assert parse_quantity(kind, format_amount(kind, number * factor)) == number * factor


def test_resources_show_cores_then_memory_then_the_rest():
    amounts = {"a/gpu": 2000, "memory": 4 * 2**30, "vcore": 2500, "ephemeral-storage": 10**9}
    assert format_resources(amounts) == "vcore=2500m,memory=4Gi,a/gpu=2000,ephemeral-storage=1G"


@pytest.mark.parametrize(
    ("text", "ms"),
    [("0", 0), ("90s", 90_000), ("1h30m", 5_400_000), ("1.5h", 5_400_000), (".5s", 500), ("2d", 172_800_000),
     ("1m1ms", 60_001), ("1ns", 1), ("2000\u00b5s", 2), ("+1s", 1000)],
)  # fmt: skip
def test_durations(text, ms):
    assert parse_duration(text) == ms


@pytest.mark.parametrize("text", ["", "30", "-1s", "1 h", "1H", "s", "1h30", "1w", "999999999h", "1s" * 99])
def test_bad_durations(text):
    with pytest.raises(MusterError, match="duration"):
        parse_duration(text)


@given(st.integers(0, MAX_DURATION_MS))
def test_a_formatted_duration_reads_back(ms):
    assert parse_duration(format_duration(ms)) == ms


def test_times_are_rfc_3339_in_utc():
    assert format_time(0) == "1970-01-01T00:00:00Z"
    assert format_time(1_700_000_000_050) == "2023-11-14T22:13:20.050Z"
    assert (format_time(-(2**52)), format_time(2**52)) == ("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z")


@given(st.text() | st.text("0123456789.+- mshdnukKMGi"))
def test_any_text_gives_a_number_or_a_one_line_error(text):
    for parse in (parse_duration, lambda text: parse_quantity("vcore", text)):
        try:
            assert 0 <= parse(text) <= MAX_AMOUNT
        except MusterError as error:
            assert str(error).isprintable()
