"""Each variant of a table parses to the same values, or raises an error that names the cause."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gpusvm.io import read_table
from gpusvm.io.tables import delimited
from gpusvm.io.tables.schema import Layout
from gpusvm.utils.column_types import is_numeric_column, parse_number

ROWS = ["1.5,1200,north,yes", "-0.25,,NA,no", "3.125,35,north,yes", "4,7,south,no", "2.5,1000000,?,no"]
CLEAN = "\n".join(["size,price,region,label", *ROWS, ""])
SEMICOLON_CSV = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = {
    "size": [1.5, -0.25, 3.125, 4, 2.5],
    "price": [1200, None, 35, 7, 1e6],
    "region": ["north", "NA", "north", "south", None],
    "label": ["yes", "no", "yes", "no", "no"],
}


@pytest.fixture
def read_columns(tmp_path):
    def read_columns(text: str | bytes, **options) -> dict[str, list]:
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return convert_to_lists(read_table(path, **options))

    return read_columns


def convert_to_lists(table: pd.DataFrame) -> dict[str, list]:
    return {name: [None if pd.isna(cell) else cell for cell in table[name]] for name in table}


CSV_VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLON_CSV,
    "tabs and decimal commas": SEMICOLON_CSV.replace(";", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": " " + CLEAN.replace(",,", ",?,").replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"' + SEMICOLON_CSV.replace(";", '","').replace("\n", '"\n"')[:-1],
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "titles": "Sales\nExported on 3 May, 2024\n\n" + CLEAN,
    "spreadsheet title": "Sales;;;\n;;;\n" + SEMICOLON_CSV,
    "separator line": "sep=;\n" + SEMICOLON_CSV,
    "empty rows": CLEAN.replace("yes\n", "yes\n\n,,,\n  \n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "thousands": CLEAN.replace("1200", '"$1,200"').replace("1000000", '"1,000,000"'),
    "thousands with points": SEMICOLON_CSV.replace("1200", "1.200").replace("1000000", "1 000 000"),
    "units": CLEAN.replace("label\n", "label\nm/s,EUR,-,\n"),
    "bracketed units": CLEAN.replace("label\n", "label\n(metres),(euros),(-),(-)\n"),
    "group names": "Measures,,Other,\n" + CLEAN,
    "repeated group names": "in,in,out,out\n" + CLEAN,
    "concatenated": CLEAN.replace("\n4,", "\n\ufeffsize,price,region,label\n4,"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "footer": CLEAN + "Source: sales ledger\n",
    "index": "".join(f"{index or ''},{row}\n" for index, row in enumerate(CLEAN.split())),
    "full-width digits": CLEAN.replace("3.125", "\uff13\uff0e125"),
    "missing-value tokens": CLEAN.replace(",,", ",#N/A,"),
}


@pytest.mark.parametrize("name", CSV_VARIANTS)
def test_csv_variants_parse_to_the_same_table(read_columns, name) -> None:
    assert read_columns(CSV_VARIANTS[name]) == EXPECTED


@pytest.mark.parametrize("seed", range(60))
def test_arrow_fast_path_matches_the_csv_module(tmp_path, monkeypatch, seed) -> None:
    generator = np.random.default_rng(seed)
    path = tmp_path / "table.csv"
    separator = generator.choice([*",;\t| "])
    rows = [f'{n}.5,{n % 7 or "NA"},"so,{n % 3}",{"ab"[n % 2]}'.replace(",", separator) for n in range(130)]
    for row in generator.integers(95, 130, seed % 3):
        offset = generator.integers(len(rows[row]) + 1)
        inserted = generator.choice([*'"" \n\n\té', separator, '""'])
        rows[row] = rows[row][:offset] + inserted + rows[row][offset:]
    path.write_text("\n".join(rows) + "\n" * generator.integers(3), "utf-8")

    def read_result():
        try:
            table = read_table(path, separator=str(separator), decimal=".")
        except ValueError as error:
            return str(error)
        return convert_to_lists(table), list(table.index)

    tokenise, arrow_results = delimited._tokenise_with_arrow, []
    monkeypatch.setattr(
        delimited,
        "_tokenise_with_arrow",
        lambda *args: arrow_results.append(tokenise(*args)) or arrow_results[0],
    )
    actual = read_result()
    assert seed % 3 or arrow_results[0]
    monkeypatch.setattr(delimited, "_tokenise_with_arrow", lambda *_: None)
    assert actual == read_result()


@pytest.mark.parametrize("text", [CLEAN, SEMICOLON_CSV])
def test_first_row_is_data_without_a_header(read_columns, text) -> None:
    assert read_columns(text.partition("\n")[2]) == dict(zip("1234", EXPECTED.values(), strict=True))


def test_header_detection_with_ambiguous_first_rows(read_columns) -> None:
    assert read_columns("0,1,2\n5,6,7\n") == {"0": [5], "1": [6], "2": [7]}
    assert list(read_columns("2019,2020,kind\n5,6,a\n7,8,b\n", target="kind")) == ["2019", "2020", "kind"]
    assert read_columns("10,20\n5,6\n", header=True) == {"10": [5], "20": [6]}
    assert read_columns("a,x\nb,x\na,y\n") == {"1": [*"aba"], "2": [*"xxy"]}
    assert read_columns("1,5;2,5\n3,5;4,5\n") == {"1": [1.5, 3.5], "2": [2.5, 4.5]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (CLEAN + "1,2\n", "line 7: this row has 2 cells, but most have 4"),
        (CLEAN.replace("35,north", "35,north,west"), "line 4: this row has 5 cells"),
        ("1.5,7\n" + "\n".join(ROWS), "line 1: this row has 2 cells"),
        (CLEAN.replace("south", '"south'), "line 5: the quotation marks"),
        (CLEAN.replace("3.125", "3 cm"), "line 4: '3 cm' in column 'size' is not a number"),
        (CLEAN.replace("3.125", "inf"), "line 4: 'inf' in column 'size'"),
        (CLEAN.replace("2.5", '"2,5"'), "line 6: '2,5' .* decimal mark '.'"),
        ("a;b\n1,234;x\n5,678;y\n", "line 2: '1,234' .* Set the decimal option"),
        ("a;b\n1.234;x\n5.678;y\n", "line 2: '1.234' .* Set the decimal option"),
        (CLEAN + "Total,1001242,,\n", "line 7: this is a row of totals"),
        ("day,n\n01/02/2024,1\n03/04/2024,2\n", "'01/02/2024' in column 'day' may have the day or the month"),
        (CLEAN.replace("price", "size"), "several columns named 'size'"),
        (CLEAN.replace("south", "süd").encode("cp1252"), "not utf-8 text"),
        (CLEAN.encode("utf-16-le"), "not utf-8 text"),
    ],
    ids=range(16),
)
def test_invalid_or_ambiguous_table_error_names_the_cause(read_columns, text, cause) -> None:
    with pytest.raises(ValueError, match=cause):
        read_columns(text)


@pytest.mark.parametrize("days", ["31/01/2024 02/03/2024", "1/31/2024 3/2/2024", "31.01.2024 2.3.2024"])
def test_dates_become_iso_8601(read_columns, days) -> None:
    text = "day,n\n{},1\n{},2\n".format(*days.split())
    assert read_columns(text)["day"] == ["2024-01-31", "2024-03-02"]
    assert read_columns(text, categorical=["day"])["day"] == days.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n,tags\nu,1;2;3\nv,4;5;6\n", {"n": ["u", "v"], "tags": ["1;2;3", "4;5;6"]}),
        ("1.5,a|b,7\n2.5,c|d,8\n", {"1": [1.5, 2.5], "2": ["a|b", "c|d"], "3": [7, 8]}),
        ("mass\n1,5\n2,25\n", {"mass": [1.5, 2.25]}),
        ('n\tt\n1\t"a\n2\tb"\n3\t"c" d\n', {"n": [1, 2, 3], "t": ['"a', 'b"', '"c" d']}),
        ('n\tt\n1\t"a\nb"\n2\tc\n', {"n": [1, 2], "t": ["a\nb", "c"]}),
        ("0,1,kind\n.5,.25,a\n1.5,2.5,b\n", {"0": [0.5, 1.5], "1": [0.25, 2.5], "kind": ["a", "b"]}),
        ("k,m,n\na,1,5\nb,2,6\nSum,3,11\n", {"k": ["a", "b"], "m": [1, 2], "n": [5, 6]}),
        ("d,n\n25.12.55,1\n03.04.07,2\n", {"d": ["1955-12-25", "2007-04-03"], "n": [1, 2]}),
        ("v,n\n1.2.10,1\n1.3.11,2\n", {"v": ["1.2.10", "1.3.11"], "n": [1, 2]}),
        ("due_date,pay\n45292,45292\n,45293\n", {"due_date": ["2024-01-01", None], "pay": [45292, 45293]}),
        ("c,n\nZu\u0308rich,1\nZ\u00fcrich,2\n", {"c": ["Z\u00fcrich"] * 2, "n": [1, 2]}),
        (",0,1,k\n0,.5,4,a\n1,2.5,3,b\n", {"0": [0.5, 2.5], "1": [4, 3], "k": ["a", "b"]}),
        ("m n\n1,5 2,25\n3,5 4\n", {"m": [1.5, 3.5], "n": [2.25, 4]}),
        ("m,n\n[1/10 mm],kilograms\n1,2\n3,4\n", {"m": [1, 3], "n": [2, 4]}),
        ("size,c\nM,u\n36,v\n38,w\n", {"size": ["M", "36", "38"], "c": [*"uvw"]}),
    ],
    ids=range(15),
)
def test_unambiguous_table_is_read_without_options(read_columns, text, expected) -> None:
    assert read_columns(text) == expected


def test_two_digit_year_that_may_be_first_is_an_error(read_columns) -> None:
    with pytest.raises(ValueError, match="the year first"):
        read_columns("d,n\n24/01/13,1\n24/02/27,2\n")


def test_cell_length_is_not_limited(read_columns) -> None:
    assert read_columns(f"n,t\n1,{'z' * 200_000}\n")["t"] == ["z" * 200_000]


def test_repeated_header_and_empty_rows_beyond_the_sampled_lines(read_columns) -> None:
    rows = "".join(f"{index},{index % 2}\n" for index in range(150))
    text = f"m,n\n{rows}m,n\n\n,\n{rows},\n"
    assert read_columns(text)["m"] == [*range(150)] * 2
    assert read_columns(text, layout=Layout(["m", "n"], None, []))["m"] == [*range(150), None, *range(150)]


def test_missing_tokens_match_by_value_in_csv_and_parquet(tmp_path) -> None:
    table = pd.DataFrame({"depth": [7, 8, 9], "n": [1.5, 99, 0], "c": ["u ", "void", "u"]}).set_index("depth")
    table.to_csv(tmp_path / "table.csv")
    table.to_parquet(tmp_path / "table.parquet")
    expected = {"depth": [7, 8, 9], "n": [1.5, None, 0], "c": ["u", None, "u"]}
    for path in tmp_path.iterdir():
        assert convert_to_lists(read_table(path, missing=["99", "void"])) == expected


def test_layout_resolves_ambiguous_numbers_and_dates(read_columns) -> None:
    layout = Layout(["n", "d"], None, ["d"], decimals={"n": ","}, date_orders={"d": "mdy"}, separator="\t")
    assert read_columns("n\td\n7.250\t03/04/2024\n", layout=layout) == {"n": [7250], "d": ["2024-03-04"]}
    assert read_columns("n\td\n7.25\t13/04/2024\n", layout=layout) == {"n": [7.25], "d": ["2024-04-13"]}
    with pytest.raises(ValueError, match="Set the decimal option"):
        read_columns("n,d\n7.250,03/04/2024\n", layout=layout)


def test_only_feature_may_contain_spaces(read_columns) -> None:
    layout = Layout(["c", "y"], "y", ["c", "y"], separator=",")
    assert read_columns("c\nSan Jose\nLa Paz\n", layout=layout) == {"c": ["San Jose", "La Paz"]}


def test_layout_determines_column_names_and_types(read_columns) -> None:
    layout = Layout(["label", "code", "size"], "label", text=["code"])
    assert read_columns("SIZE,note,Code\n2,x,07\n", layout=layout) == {"size": [2], "code": ["07"]}
    assert read_columns("1,07,\n", layout=layout) == {"label": [1], "code": ["07"], "size": [None]}


def test_options_override_detection(read_columns) -> None:
    assert read_columns("a;b\n1,234;x\n", decimal=",")["a"] == [1.234]
    assert read_columns("a;b\n1,234;x\n", decimal=".")["a"] == [1234]
    assert read_columns(CLEAN.encode("utf-16"), encoding="utf-16") == EXPECTED
    assert read_columns(CLEAN.replace(",", ":"), separator=":") == EXPECTED
    assert read_columns(CLEAN.replace(",,", ",-999,"), missing=["-999"]) == EXPECTED
    assert read_columns(CLEAN, categorical=["2"])["price"] == ["1200", None, "35", "7", "1000000"]


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ("1,234.5", 1234.5, None),
        ("1.234,5", None, 1234.5),
        ("0,125", None, 0.125),
        ("1'234", 1234, 1234),
        ("12,34,567", 1234567, None),
        ("1,5E-3", None, 0.0015),
        ("−3 €", -3, -3),
        ("($2.50)", -2.5, None),
        ("2,5-", None, -2.5),
        ("45%", 0.45, 0.45),
        ("TRUE", 1, 1),
        *(
            (text, None, None)
            for text in ("1_0", "1.2.3", "(3", "-3-", "(3-", "1e999", "-", "2024-01-05", "1 2")
        ),
    ],
)
def test_parse_number_accepts_locale_formats(text, with_point, with_comma) -> None:
    assert (parse_number(text, "."), parse_number(text, ",")) == (with_point, with_comma)


@pytest.mark.parametrize(
    ("numbers", "is_numeric_for_reader", "is_numeric_for_imputation"),
    [(["2", "4"], False, False), (["2.5", "4"], True, False), (list(map(str, range(21))), True, True)],
)
def test_imputing_a_word_requires_more_numbers_than_reporting_it(
    numbers, is_numeric_for_reader, is_numeric_for_imputation
) -> None:
    counts = dict.fromkeys(numbers, 10) | {"more": 1}
    assert is_numeric_column(counts, ["more"], imputes_words=False) == is_numeric_for_reader
    assert is_numeric_column(counts, ["more"], imputes_words=True) == is_numeric_for_imputation


def test_parquet_column_types_and_invalid_file(tmp_path) -> None:
    path = tmp_path / "table.parquet"
    table = pd.DataFrame(EXPECTED).astype({"price": "Int64", "label": "category"})
    table.assign(size=[Decimal(str(size)) for size in EXPECTED["size"]]).to_parquet(path)
    assert convert_to_lists(read_table(path)) == EXPECTED
    assert read_table(path)["price"].dtype == np.float64
    path.write_text(CLEAN)
    with pytest.raises(ValueError, match="not a readable Parquet file"):
        read_table(path)
