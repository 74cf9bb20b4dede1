"""CSV, TSV and a JSON array, as spreadsheets and programs save them."""

import csv
import io
import json

import pytest

from keras_samplers.cli.files import json_text

ROWS = [("007", "Once, upon; a\ttime"), ("2", 'Two\n\n"lines" é'), ("", " =1+1 ")]
EXPECTED = [{"prompt": prompt, "id": number} for number, prompt in ROWS]


def table(header=("id", "prompt"), rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


SAVED = {
    "a.csv": table(),
    "excel.CSV": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons.csv": table(delimiter=";"),
    "hint.csv": "sep=;\n" + table(delimiter=";"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "capitals.csv": table(("id", "PROMPT ")),
    "empty rows.csv": ",\n\n" + table(rows=[("", ""), *ROWS, (), ("", "")]),
    "empty columns.csv": table(("id", "prompt", "", ""), [(*x, "", "") for x in ROWS]),
    "joined.csv": table(rows=ROWS[:1]) + table(rows=ROWS[1:]),
    "a.tsv": table(delimiter="\t"),
    "unicode text.txt": table(delimiter="\t").encode("utf-16"),
    "no name": table(),
    "indented.json": json.dumps(EXPECTED, indent=2),
    "one line.json": json.dumps(EXPECTED),
    "array without a name": json.dumps(EXPECTED, indent=2),
    "capitals.json": json.dumps([{"id": i, "Text": x} for i, x in ROWS]),
    "lines.json": "\n".join(map(json.dumps, EXPECTED)),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_gives_what_a_clean_file_gives(read, name):
    assert read(name, SAVED[name]) == EXPECTED


CHAT = [{"role": "user", "content": "a"}]


@pytest.mark.parametrize(
    ("name", "content", "key", "expected"),
    [
        ("a.csv", 'Text\na, b; c\n"d, e"', None, ["a, b; c", "d, e"]),
        ("a.csv", 'id, prompt\n1, "a, b"', None, ["a, b"]),
        ("a.csv", "prompt,Q\na,b", "q", ["b"]),
        ("a.csv", table(["messages"], [[json.dumps(CHAT)]]), None, [CHAT]),
        ("a.json", '["a", "b"]', None, ["a", "b"]),
        ("a.json", "[[1, 2],\n [3]]", None, [[1, 2], [3]]),
        ("a.json", "[1, 2]\n[3]", None, [[1, 2], [3]]),
        ("a.json", json.dumps(CHAT, indent=1), None, [CHAT]),
        ("a", "text, and more\n[INST] a", None, ["text, and more", "[INST] a"]),
        ("a", "[INST] a", None, ["[INST] a"]),
    ],
)
def test_where_the_prompts_are(read, name, content, key, expected):
    assert [next(iter(x.values())) for x in read(name, content, key=key)] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "My prompts,\n\n" + table(),
            "line 1: .* on line 3. Delete the title",
        ),
        ("a.csv", "id;question\n1;a", r"--prompt-key.*columns=\['id', 'question'\]"),
        ("a.csv", "id,prompt\n1,a\n2,b, c", "line 3: .*3 cells for 2 columns"),
        (
            "a.csv",
            'id,prompt\n1,"a\n2,b',
            "line 2 to line 3: A quoted cell does not end",
        ),
        ("a.csv", "prompt,id,id\na,1,2", "'id' twice"),
        ("a.csv", "Prompt,PROMPT\na,b", "Several fields may be 'prompt'"),
        ("a.csv", "id,prompt\n", "no prompt in"),
        ("a.json", '[\n"a",\n"b"', "line 3: The file must be valid JSON"),
        ("a.json", '[{"prompt": "a"}, {"q": 1}]', "item 2: .*--prompt-key"),
    ],
)
def test_a_message_names_the_cause(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(name, content)


STRAY = ['"I never meant to', "The second", 'She said, "']


def typed(pattern, prompts=STRAY, header=("id", "prompt")):
    """A table as someone types it, with no thought of its quotes."""
    return "\n".join(pattern.format(*row) for row in [header, *enumerate(prompts)])


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.tsv", typed("{0}\t{1}"), "line 2 to line 4"),
        ("a.tsv", typed("{1}\t{0}"), "line 2 to line 4"),
        ("a.tsv", typed("{1}"), "line 2 to line 4"),
        ("a.txt", typed("{0}\t{1}", ["a", '"b', 'It is 5"']), "line 3 to line 4"),
        ("a.csv", typed("{0},{1}"), "line 2 to line 4"),
        ("a.csv", typed("{1};{0}"), "line 2 to line 4"),
        ("a.csv", typed("{0}, {1}"), "line 2 to line 4"),
        ("a.tsv", 'prompt\tcontinuation\n"I never\t did."', "line 2"),
    ],
)
def test_stray_quotes_that_would_join_cells_are_refused(read, name, content, lines):
    with pytest.raises(ValueError, match=f"{name}, {lines}: .*as one cell"):
        read(name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", typed("{1}")),
        ("a.csv", typed("{0},{1}", ['"a', "b", 'It is 5"'])),
        ("a.tsv", typed("{1}", ['"a', "b", 'It is 5"'])),
    ],
)
def test_quotes_that_may_be_stray_are_pointed_out(read, name, content):
    with pytest.warns(UserWarning, match="line 2 to line 4: .*as one cell"):
        assert len(read(name, content)) == 1


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "prompt", ["Hello, you\nBye, now", "Q: 1\nA: ", "if a:\n\t\tb", 'a,b\n1,"2" ']
)
def test_a_cell_of_several_lines_is_read_in_silence(read, prompt, delimiter):
    record = {"id": "1", "prompt": prompt, "note": "x"}
    for header in (["id", "prompt"], ["prompt", "id"], list(record)):
        expected = {name: record[name] for name in header}
        content = table(header, [expected.values()], delimiter=delimiter)
        assert read("a.csv", content) == [expected]


def test_a_quoted_header_vouches_for_the_quotes(read):
    (record,) = read("a.tsv", typed("{0}\t{1}", header=('"id"', '"prompt"')))
    assert record["prompt"] == "I never meant to\n1\tThe second\n2\tShe said, "


def test_an_empty_cell_is_pointed_out(read):
    with pytest.warns(UserWarning, match="line 2: The prompt's cell is empty"):
        assert read("a.csv", "id,prompt\n1") == [{"prompt": "", "id": "1"}]


def test_numbers_pass_through_as_valid_json():
    text = '[1e400, -2.5E+999, 1e-400, 0.0, NaN, -Infinity, "NaN"]'
    expected = '[1e400, -2.5E+999, 1e-400, 0.0, null, -1e999, "NaN"]'
    assert json_text.dumps(json_text.loads(text)) == expected
