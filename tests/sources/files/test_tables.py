import csv
import io
import json
import random

import pytest

from streamfit.decoding.paths import ColumnSelection
from streamfit.errors import StreamfitError
from tests.support.files import batches, read
from tests.support.shared import DATA, needs_shared

ONLY_Y = ColumnSelection(frozenset("y"), others_too=False)
CLEAN = "zone,größe,y\nnorth,1050.5,3\nSüd,-2.25,1200\nwest,0.125,7.5\n"
ROWS = [
    {"zone": "north", "größe": 1050.5, "y": 3},
    {"zone": "Süd", "größe": -2.25, "y": 1200},
    {"zone": "west", "größe": 0.125, "y": 7.5},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


def quoted(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": quoted(CLEAN).replace(".", ","),
    "thousands points": GERMAN.replace("1050", "1.050").replace("1200", "1.200"),
    "exponents among decimal commas": GERMAN.replace("1200", "1.200E+03"),
    "thousands spaces": GERMAN.replace("1050", "1\u00a0050").replace("1200", "1 200"),
    "thousands commas": quoted(CLEAN).replace("1050", "1,050").replace("1200", "1,200"),
    "thousands apostrophes": CLEAN.replace("1050", "1'050"),
    "typographic minus": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-2.25", "(2.25)"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr crlf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "sep line": "sep=;\n" + GERMAN,
    "title": 'Sales, "all" of 2024\n\n' + CLEAN,
    "padded title": "Sales;;\nRows;3;\n;;\n" + GERMAN,
    "export details": "Source,ERP,all\n\n" + CLEAN,
    "group names": "place,house,house\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after each row": "zone,größe,y\n" + BODY.replace("\n", ",\n"),
    "separator after the header": "zone,größe,y,\n" + BODY,
    "unnamed index": ",zone,größe,y\n" + "".join(f"0,{row}\n" for row in BODY.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": quoted(CLEAN).replace(",", ", "),
    "repeated column": "".join(f"{row},{row.split(',')[2]}\n" for row in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(save, form):
    result = read(save(SAVED[form]))
    assert (result.rows, result.broken) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "message", "options", "first_row"),
    [
        ('a,y\n"1,234",5\n', r"line 2: '1,234'.*--decimal", {"decimal": "point"}, [1234, 5]),
        ("a;y\n1,234;5\n", r"line 2: '1,234'.*--decimal", {"decimal": "comma"}, [1.234, 5]),
        ("a;y\n1.234;5\n", r"line 2: '1.234'.*--decimal", {"decimal": "comma"}, [1234, 5]),
        ("1,2\n3,4\n", "no header.*--header", {"header": "a,y"}, [1, 2]),
        ("north,2\nwest,4\n", "no header.*--header", {"header": "a,y"}, ["north", 2]),
        ("a,a,y\n1,2,3\n", "columns 1 and 2 .* both named 'a'", None, None),
        ("a,y\n1,2\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, [1, 2]),
        (b"PK\x03\x04....", "damaged zip archive or workbook", None, None),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cure(save, content, message, options, first_row):
    path = save(content)
    with pytest.raises(StreamfitError, match=message):
        read(path, columns=ColumnSelection(frozenset("y")))
    if options:
        assert list(read(path, **options).rows[0].values()) == first_row


def test_only_wanted_columns_are_read_or_can_be_ambiguous(save):
    path = save('a,b,b,y\n"1,234",1,2,5\n')
    assert read(path, columns=ONLY_Y).rows == [{"y": 5}]


def test_the_header_is_the_row_that_names_the_target(save):
    path = save("Source,ERP\nOwner,Sales\n2024,y\n1,2\n3,4\n")
    result = read(path, columns=ColumnSelection(frozenset("y")))
    assert result.rows == [{"2024": 1, "y": 2}, {"2024": 3, "y": 4}]


def test_ids_stay_as_they_are_written(save, small_blocks):
    ids = ["7"] * 50 + ["007", "9007199254740993123", "1,234", "1.50"]
    path = save("id;y\n" + "".join(f"{name};1\n" for name in ids))
    assert [row["id"] for row in read(path, text=["id"]).rows] == ids


@pytest.mark.parametrize(("separator", "mark"), [",.", ";.", ";,"])
def test_integers_may_turn_to_decimals_late(save, small_blocks, separator, mark):
    path = save(f"a{separator}y\n" + f"1{separator}2\n" * 200 + f"1{mark}5{separator}2\n")
    assert [row["a"] for row in read(path).rows] == [1] * 200 + [1.5]


def test_each_faulty_row_is_one_reject_with_its_line(save):
    lines = ["note,a,y", '"two\nlines",1,1', "short,2", "long,3,3,3", '"open,4,4', '5" pipe,5,5']
    lines += ["", "fine,word,6", '"a, ""b""",7,7', "Total,28,28"]
    result = read(save("\n".join(lines)))
    assert [(reject.offset, reject.value) for reject in result.broken] == [
        (4, b"short,2"),
        (5, b"long,3,3,3"),
        (6, b'"open,4,4'),
        (11, b"Total,28,28"),
    ]
    assert result.lines == [2, 7, 9, 10]
    assert [row["note"] for row in result.rows] == ["two\nlines", '5" pipe', "fine", 'a, "b"']
    assert [row["a"] for row in result.rows] == [1, 5, "word", 7]


def test_a_row_may_leave_out_last_cells_that_are_mostly_empty(save):
    result = read(save("a,y,note\n1,2,\n3,4,odd\n5,6\n7,8\n9\n"))
    assert [row["y"] for row in result.rows] == [2, 4, 6, 8]
    assert [reject.offset for reject in result.broken] == [6]


def test_a_bad_cell_leaves_its_neighbours_bits(save):
    generator = random.Random(0)
    values = [generator.gauss(0, 1) * 10 ** generator.randint(-20, 20) for _ in range(500)]
    path = save("a,y\n" + "".join(f"{value!r},1\n" for value in values) + "#DIV/0!,1\n")
    assert [row["a"] for row in read(path).rows] == [*values, "#DIV/0!"]


@pytest.mark.parametrize("place", [3, 250])
def test_one_decimal_comma_does_not_turn_points_into_thousands(save, place):
    cells = ["1.250"] * 300
    cells[place] = "2,5"
    result = read(save("a\ty\n" + "".join(f"{cell}\t1.250\n" for cell in cells)))
    assert [row["a"] for row in result.rows] == [float(c.replace(",", ".")) for c in cells]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["Δp", "ÉÉÈ", "€", "ñ", "\x1b[32mé", "温度"])
def test_short_odd_names_do_not_mislead_the_choice_of_encoding(save, name, encoding):
    content = f"{name},y\n{name},1\n".encode(encoding, "replace")
    expected = content.decode(encoding).partition(",")[0]
    assert read(save(content)).rows == [{expected: expected, "y": 1}]


def test_a_late_byte_in_another_encoding_spoils_only_cells_that_are_read(save, small_blocks):
    path = save(b"zone,y\n" + b"west,1\n" * 100 + "Süd,2\n".encode("cp1252"))
    [reject] = read(path).broken
    assert (reject.offset, "--encoding" in reject.detail) == (102, True)
    assert len(read(path, columns=ONLY_Y).rows) == 101
    assert read(path, encoding="cp1252").rows[-1]["zone"] == "Süd"


@pytest.mark.parametrize("seed", range(10))
def test_any_text_that_a_csv_writer_quotes_comes_back(save, small_blocks, seed):
    generator = random.Random(seed)
    notes = ["x^" + "".join(generator.choices('ab,;"\n é', k=6)) + "." for _ in range(60)]
    notes[:10] = ["x^"] * 10
    file = io.StringIO()
    csv.writer(file).writerows([("note", "y"), *zip(notes, range(60), strict=True)])
    result = read(save(file.getvalue()), text=["note"])
    assert result.rows == [{"note": note, "y": y} for y, note in enumerate(notes)]
    assert result.lines == [2 + i + "".join(notes[:i]).count("\n") for i in range(60)]


@pytest.mark.parametrize("seed", range(10))
def test_no_bytes_crash_the_reader_or_lose_a_row_unseen(save, small_blocks, seed):
    generator = random.Random(seed)
    junk = [b"1", b"2.5", b",", b",", b'"', b" ", b"\xff", b"\0", b"a", b"\t"]
    lines = [b"".join(generator.choices(junk, k=generator.randint(0, 7))) for _ in range(100)]
    body = b"".join(line + b"\n7,7,7,%d\n" % i for i, line in enumerate(lines))
    result = read(save(b"a,b,c,y\n" + b"1.5,2,3,-1\n" * 20 + body), encoding="utf-8")
    texts = " ".join(str(cell) for row in result.rows for cell in row.values())
    kept = {row["y"] for row in result.rows if row["a"] == 7}
    spoilt = b"".join(reject.value for reject in result.broken).decode(errors="replace")
    assert all(i in kept or f"7,7,7,{i}" in texts + spoilt for i in range(100))


@needs_shared
def test_the_public_streams_are_read_whole():
    streams = json.loads((DATA / "streams/streams.json").read_text())
    sizes = {}
    for name, stream in streams.items():
        paths = [DATA / "streams" / file for file in stream["files"]]
        tables = [batch.payload for batch in batches(*paths) if batch.payload is not None]
        assert not any(table.broken for table in tables)
        assert {stream["target"], *stream["features"]} <= set(tables[0].frame.columns)
        sizes[name] = sum(map(len, tables))
    assert list(sizes.values()) == [17379, 9357, 43824, 48204, 8760, 52416, 36733]
