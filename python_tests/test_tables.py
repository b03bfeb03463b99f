from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anica_ext.io import tables
from anica_ext.io.inputs import open_recording

VALUES = np.random.default_rng(0).normal(size=(30, 3)).round(4)
ABC = ["a", "b", "c"]


def lines(separator=",", decimal=".", prefix=lambda i: []):
    return [
        separator.join([*prefix(i), *(str(v).replace(".", decimal) for v in row)])
        for i, row in enumerate(VALUES)
    ]


def read(folder, rows, ending="\n", **options):
    path = folder / "table.csv"
    path.write_bytes(ending.join([*rows, ""]).encode())
    with closing(open_recording([path], **options)) as table:
        return table.read(0, table.n_samples), table.channel_names, table.carried_names


@pytest.mark.parametrize(
    ("rows", "names", "carried"),
    [
        (["a,b,c", *lines()], ABC, ()),
        (lines(), ["column 1", "column 2", "column 3"], ()),
        (["0,1,2", *lines()], ["0", "1", "2"], ()),
        (["\ufeffa;b;c", *lines(";", ",")], ABC, ()),
        (["a\tb\tc", *lines("\t", ",")], ABC, ()),
        (["a | b | c", *lines(" | ")], ABC, ()),
        (["# a b c", *lines("   ")], ABC, ()),
        (["# a,b,c", *lines()], ABC, ()),
        (["Run 7, lab 2", "", "a,b,c", "mV,mV,uV", *lines()], ABC, ()),
        (["Run 7,,", "Rate,1000,", ",,", "a,b,c", "[furlong],[furlong],(ell)", *lines()], ABC, ()),
        (["2024,,", "a,b,c", *lines()], ABC, ()),
        (["a,b,c,", *(line + "," for line in lines())], ABC, ()),
        (['"a","b","c"', *('"' + line + '"' for line in lines('","', ","))], ABC, ()),
        (["a,b,c", *(line.replace("-", "\u2212") for line in lines()), "", "# end"], ABC, ()),
        ([",a,b,c", *lines(prefix=lambda i: [str(i)])], ABC, ("column 1",)),
        (["x,a,b,c", "s,-,-,-", *lines(prefix=lambda i: [str(i / 7)])], ABC, ("x",)),
        (["Sample Index,a,b,c", *lines(prefix=lambda i: [str(i % 8)])], ABC, ("Sample Index",)),
        (["when,a,b,c", *lines(prefix=lambda i: [f"2024-01-02 10:00:{i:02}"])], ABC, ("when",)),
        (["when;a;b;c", *lines(";", ",", lambda i: [f"{i + 1:02}.01.2024"])], ABC, ("when",)),
        (["time,470,530,660", *lines(prefix=lambda i: [str(i)])], ["470", "530", "660"], ("time",)),
    ],
)
def test_exports_give_the_same_numbers(tmp_path, rows, names, carried):
    values, *found = read(tmp_path, rows, "\r\n")
    np.testing.assert_array_equal(values, VALUES)
    assert found == [names, carried]


@given(
    gaps=st.dictionaries(
        st.tuples(st.integers(0, 29), st.integers(0, 2)), st.sampled_from(["", "NaN", "-"]), max_size=9
    ),
    separator=st.sampled_from(",;\t"),
)
def test_gaps_anywhere_keep_their_rows(tmp_path_factory, gaps, separator):
    cells, expected = VALUES.astype(str), VALUES.copy()
    for position, mark in gaps.items():
        cells[position], expected[position] = mark, np.nan
    rows = [separator.join(row) for row in [ABC, *cells]]
    np.testing.assert_array_equal(read(tmp_path_factory.mktemp("gaps"), rows)[0], expected)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*',,,;\t \n\n\n"#-a1', "2.5", "time", "\r", "nan"]), max_size=40))
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, pieces):
    try:
        values = read(tmp_path_factory.getbasetemp(), ["".join(pieces)])[0]
    except ValueError as error:
        assert "table.csv" in str(error)
    else:
        assert 2 <= values.shape[1] <= len(values)


def test_a_channel_that_rises_at_first_is_not_a_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CELLS_A_CHUNK", 8)
    rows = ["T,a,b,c", *lines(prefix=lambda i: [str(np.sin(i / 15))])]
    assert read(tmp_path, rows)[1:] == (["T", *ABC], ())


@pytest.mark.parametrize("big", ["1,234.5", "1.234,5", "1 234,5", "1'234.5"])
def test_thousands_that_cannot_be_misread(tmp_path, big):
    values = read(tmp_path, ["a;b;c", *lines(";", big[-2]), f"{big};-{big};7"])[0]
    assert values[-1].tolist() == [1234.5, -1234.5, 7]


def test_blank_units_and_padding_are_not_samples(tmp_path):
    rows = ["time,a,b,c", "-,-,-,-", *lines(prefix=lambda i: [str(i)]), ",,,", ",,,"]
    np.testing.assert_array_equal(read(tmp_path, rows)[0], VALUES)


def test_notes_that_start_late_are_carried(tmp_path):
    rows = ["a,b,c,note", *[line + "," for line in lines()] * 100, "1,2,3,blink"]
    assert read(tmp_path, rows)[1:] == (ABC, ("note",))
    with pytest.raises(ValueError, match="'blink' in note"):
        read(tmp_path, [*rows, "1,2,3,4"])


def test_columns_can_be_named(tmp_path):
    values, names, carried = read(tmp_path, ["a,b,c", *lines()], columns=["c", "a"])
    np.testing.assert_array_equal(values, VALUES[:, [2, 0]])
    assert (names, carried) == (["c", "a"], ("b",))
    with pytest.raises(ValueError, match="no single column 'd'"):
        read(tmp_path, ["a,b,c", *lines()], columns=["a", "d"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a,b,c", *lines()[:9], "1,ERR,2", *lines()], "line 11: 'ERR' in b"),
        (["a,b,c", "1,ERR,2", *lines()], "line 2: 'ERR' in b"),
        (["a,b,c", *lines(), "0.5,0."], "truncated.*line 32"),
        (["a,b,c", *lines(), "1,2,3,4", *lines()], "line 32: 4 cells"),
        (["a;b;c", *lines(";", ","), "1.234;2;3"], "'1.234' in a"),
        (["a\tb", *["1,234\t999", "12\t2,500"] * 5], "decimals or thousands"),
        (["a,b,c", *(line + " mV" for line in lines())], "line 2: .* mV' in c"),
        (["a,b,c", *["1.5,(2.5),3"] * 9], r"line 2: '\(2.5\)' in b"),
        (["just", "some words"], "no rows of numbers"),
        ([], "no rows of numbers"),
        (["a", *map(str, VALUES[:, 0])], "at least two"),
        ([",".join(map(str, column)) for column in VALUES.T], "transposed"),
        (["a\0,\0b\0"], "not UTF-8"),
    ],
)
def test_bad_tables_are_refused(tmp_path, rows, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, rows)


def test_a_cut_inside_the_last_number_is_reported(tmp_path):
    path = tmp_path / "cut.csv"
    path.write_text("\n".join(["a,b,c", *lines(), "0.1234,0.1234,0."]))
    with pytest.warns(UserWarning, match="may be truncated"):
        open_recording([path]).close()
