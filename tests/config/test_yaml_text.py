import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from muster.config.yaml_text import YamlError, parse_data, parse_document, parse_documents, read_data, read_text
from muster.events.errors import MusterError


def test_values_stay_as_typed():
    assert parse_data("[no, 010, 1e3, 1:30, 2024-01-01, ~, null, 'null', !!str null, '']") == [
        *("no", "010", "1e3", "1:30", "2024-01-01", None, None, "null", "null", "")
    ]


def test_own_keys_beat_merged_ones_and_earlier_sources_beat_later():
    data = parse_data("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a")
    assert data["c"] == {"x": "3", "y": "1", "z": "2"}
    assert data["d"] == data["a"]


def test_nodes_know_their_lines():
    node = parse_document("# note\na:\n  - x\n  - y\nb: z\n")
    assert node.key_lines == {"a": 2, "b": 5}
    assert [item.line for item in node.values["a"].items] == [3, 4]


def test_empty_documents_are_left_out():
    assert len(parse_documents("---\n---\na: 1\n---\n# nothing\n---\nb: 2\n")) == 2
    assert parse_data("# only a comment") is None


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
LADDER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))
REFUSED = {
    "line 3: the key 'a' is given twice, first on line 1": "a: 1\nb: 2\na: 3",
    "aliases expand to more than": BOMB,
    "line 2: aliases expand": f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]",
    "line 100: nested more than 100": LADDER,
    "nested more than 100": "- " * 100_000,
    "line 1: .*nest": "[" * 100_000,
    "no complete anchor": "a: &a [*a]",
    "line 2: .*not tabs": "a:\n\tb: 1",
    "no-break space": "a:\u00a01\nb: 2",
    "Markdown fence": "```yaml\na: 1\n```",
    "starts with \\* in quotes": "submitacl: *",
    "line 2: the character U\\+0000": "a: 1\nb: \0",
    "not valid Unicode": "a: \ud800",
    "tag .* is not supported": "a: !!python/object/apply:os.getcwd []",
    "render it first": "a: {{ .Values.x }}",
    "<< takes a mapping": "<<: text",
    "line 3: a second document": "a: 1\n---\nb: 2",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_file_and_the_cause(message):
    with pytest.raises(YamlError, match=f"^in.yaml: .*{message}"):
        parse_data(REFUSED[message], "in.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_read_alike_however_they_were_saved(tmp_path, encoding, line_end):
    (tmp_path / "f").write_bytes("a: café\nb: 2\n".replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / "f") == "a: café\nb: 2\n"


def test_files_that_cannot_be_read_say_why(tmp_path):
    (tmp_path / "f").write_bytes("a: 1\nb: café\n".encode("latin-1"))
    with pytest.raises(MusterError, match=r"line 2: .*save the file as UTF-8"):
        read_data(tmp_path / "f")
    with pytest.raises(MusterError, match="larger than the limit of 5 bytes"):
        read_data(tmp_path / "f", max_bytes=5)
    with pytest.raises(MusterError, match="No such file"):
        read_data(tmp_path / "missing")


KEYS = st.text(max_size=5).filter(lambda key: key != "<<")
DATA = st.recursive(st.text(), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=10)


@given(st.dictionaries(KEYS, DATA, max_size=3))
def test_what_json_and_yaml_writers_write_reads_back(data):
    assert parse_data(json.dumps(data)) == data
    assert parse_data(json.dumps(data, indent="\t")) == data
    assert parse_data(yaml.safe_dump(data)) == data


@given(
    st.text()
    | st.lists(st.sampled_from([*"[]{},:-?|>'\"#!%\n\t a", ": ", "- ", "&a ", "*a", "<<", "---"])).map("".join)
)
def test_any_text_is_read_or_refused_in_one_line(text):
    try:
        parse_documents(text)
    except YamlError as error:
        assert error.line >= 1
        assert "\n" not in str(error)
