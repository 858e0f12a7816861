import pytest

from streamfit.decoding.paths import ColumnSelection
from streamfit.errors import StreamfitError
from tests.support.commands import streamfit
from tests.support.files import read

NAMED = ColumnSelection(frozenset("aby"), others_too=False)
ROWS = [{"a": i, "b": i * i % 17, "y": 2 * i + 5 * (i * i % 17)} for i in range(60)]


def part(header, rows):
    names = [name.strip('\ufeff" ').lower() for name in header.split(",")]
    lines = (",".join(str(row.get(name, 7)) for name in names) for row in rows)
    return "\n".join([header, *lines, ""])


@pytest.mark.parametrize(
    "header",
    ["t,b,a,y", "y,t,b,a", "t,30d_mean,a,b,y", "b,a,y", '\ufeff"B", A ,t,y', "u,v,y,w,a,b"],
)
@pytest.mark.parametrize("in_pieces", [False, True])
def test_rows_are_read_by_the_header_above_them(save, request, header, in_pieces):
    if in_pieces:
        request.getfixturevalue("small_blocks")
    text = part("t,a,b,y", ROWS[:20]) + part(header, ROWS[20:40]) + part("t,a,b,y", ROWS[40:])
    result = read(save(text), columns=NAMED)
    assert (result.rows, result.broken) == (ROWS, [])
    assert result.lines[19:21] == [21, 23]


def test_a_header_that_was_read_before_a_restart_still_holds(save, small_blocks):
    first = part("t,a,b,y", ROWS[:20])
    position = read(save(first + part("t,b,a,y", ROWS[20:40])), columns=NAMED).position
    longer = save(first + part("t,b,a,y", ROWS[20:]))
    assert read(longer, columns=NAMED, position=position).rows == ROWS[40:]


def test_fit_finds_the_true_coefficients(save):
    file = save(part("a,b,y", ROWS[:30]) + part("b,a,y", ROWS[30:]))
    fit = streamfit("fit", file, "--json").summary
    assert fit["coefficients"] == pytest.approx({"a": 2, "b": 5})


def test_a_column_that_a_later_header_lacks_is_missing(save, caplog):
    result = read(save(part("t,a,b,y", ROWS[:30]) + part("a,t,c,y", ROWS[30:])), columns=NAMED)
    assert result.rows == ROWS[:30] + [row | {"b": None} for row in ROWS[30:]]
    assert "lacks 'b'" in caplog.text


def test_a_renamed_column_keeps_its_place(save, caplog):
    text = part("t,a,b,y", ROWS[:30]) + part("t,a,b,y", ROWS[30:]).replace("b", "beta")
    assert read(save(text), columns=NAMED).rows[31:] == ROWS[30:]
    assert "another name in place of 'b'" in caplog.text


def test_a_later_header_with_a_name_twice_is_refused(save):
    with pytest.raises(StreamfitError, match="two columns named 'a'"):
        read(save(part("a,b,y", ROWS) + part("b,a,a,y", ROWS)), columns=NAMED)


@pytest.mark.parametrize("target", ["", "NA", "true"])
def test_levels_that_are_spelled_like_columns_make_no_header(save, target):
    result = read(save("a,b,y\n" + "a,b,1\n" * 5 + f"b,a,{target}\na,b,2\n"), columns=NAMED)
    assert len(result.rows) == 7 and result.rows[-1] == {"a": "a", "b": "b", "y": 2}
