"""Kinds of file that people have. Each gives the clean file's rows, and says what was guessed."""

import gzip
import io
import json
import pickle

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftsync.common.errors import InputError
from driftsync.common.parameters import spell
from driftsync.workers.tables import text_file

from .samples import assert_same, dense, plan, read_features, shop, training_rows, write

pytestmark = pytest.mark.usefixtures("small_pieces")

TABLE = shop()
TEXT = TABLE.to_csv(index=False)
HEADER, *ROWS = TEXT.splitlines(keepends=True)
PLAIN = TABLE.assign(city=TABLE.city.str.replace(" ", "_"))


@pytest.fixture(autouse=True)
def short_heads(monkeypatch):
    """What lies beyond the first 40 or so rows can't be seen when a file is opened."""
    monkeypatch.setattr(text_file, "_HEAD_BYTES", 2000)


@pytest.fixture
def read(tmp_path):
    def planned(content, target="y", **options):
        read = {k: options.pop(k) for k in [*options] if k not in ("classes", "features", "date")}
        return plan(write(tmp_path / "data", content), target=target, read=read, **options)

    return planned


@pytest.fixture
def clean(tmp_path):
    return lambda table=TABLE, **options: plan(write(tmp_path / "clean.csv", table), **options)


def said(planned):
    return spell(" ".join(planned.notices))


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    book.save(file := io.BytesIO())
    return file.getvalue()


def feather(**options):
    TABLE.to_feather(file := io.BytesIO(), **options)
    return file.getvalue()


def arrow_stream():
    table = pa.Table.from_pandas(TABLE)
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 50)
    return file.getvalue()


def arff(row):
    names = "".join(f"@ATTRIBUTE '{name}' string\n" for name in TABLE)
    rows = (row(line.strip().split(",")) + "\n% a remark\n" for line in ROWS)
    return f"% A shop's sales\n@relation shop\n{names}\n@data\n{''.join(rows)}"


CELLS = [list(TABLE), *TABLE.itertuples(index=False)]
RECORDS = json.loads(TABLE.to_json(orient="records", date_format="iso"))
KINDS = {
    "comments": (
        "# made today\n" + TEXT.replace(ROWS[150], "# it's 5\" long\n" + ROWS[150]),
        "1 comment",
    ),
    "a comment as wide as the header": ("# a,b,c,d,e,f\n" + TEXT, "start at line 2"),
    "such a comment among the rows": (
        TEXT.replace(ROWS[99], "# a,b,c,d,e,f\n" + ROWS[99]),
        "line 101",
    ),
    "two exports": (
        gzip.compress("".join([HEADER, *ROWS[:90]]).encode())
        + gzip.compress("".join([HEADER, *ROWS[90:]]).encode("utf-8-sig")),
        "1 repeat of the header, the first at .*line 92",
    ),
    "units": ("".join([HEADER, "EUR,,pieces,,,\n", *ROWS]), "line 2 is skipped as a row of units"),
    "a long last row of gaps": (TEXT.rstrip() + ",,,\n", "^$"),
    "single quotes": (TABLE.to_csv(index=False, quotechar="'", quoting=1), "^$"),
    "pipes": (TABLE.to_csv(index=False, sep="|"), "^$"),
    "a title with commas": (
        "Sales, net, 2024\n" + TABLE.to_csv(index=False, sep=";", decimal=","),
        "line 2",
    ),
    "fixed widths": (TABLE.to_string(index=False), "^$"),
    "quoted between spaces": (TABLE.to_csv(index=False, sep=" "), "^$"),
    "arff": (arff(lambda cells: ", ".join(f"'{c}'" if " " in c else c for c in cells)), "^$"),
    "sparse arff": (
        arff(lambda c: "{" + ", ".join(f'{i} "{v}"' for i, v in enumerate(c)) + "}"),
        "^$",
    ),
    "a json array": (json.dumps(RECORDS, indent=2, ensure_ascii=False), "^$"),
    "a json array on one line": (json.dumps(RECORDS), "^$"),
    "a workbook": (workbook(sales=CELLS), "^$"),
    "a workbook with a title and sheets": (
        workbook(empty=[], sales=[["Sales"], [], *CELLS], notes=[["none"]]),
        "sheets 'sales', 'notes', and the first is read.* start at line 3",
    ),
    "feather": (feather(), "^$"),
    "feather in small batches": (feather(chunksize=7), "^$"),
    "an arrow stream": (arrow_stream(), "^$"),
    "windows-1252": (TEXT.encode("cp1252"), "Windows-1252.* give encoding"),
    "two encodings": (
        "".join([HEADER, *ROWS[:99]]).encode() + "".join(ROWS[99:]).encode("cp1252"),
        "encoding",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_file_reads_as_the_clean_one_with_its_notice(kind, read, clean):
    content, notice = KINDS[kind]
    assert_same(planned := read(content), clean())
    assert pd.Series([said(planned)]).str.contains(notice).all(), said(planned)
    assert pickle.loads(pickle.dumps(planned.shares[0].parts[-1])).load().y.size


def test_columns_may_be_aligned_with_any_run_of_spaces(read, clean):
    ragged = "".join(
        f"  {line}".replace(",", " \t "[: 1 + i % 3])
        for i, line in enumerate(PLAIN.to_csv(index=False).splitlines(True))
    )
    assert_same(read(ragged), clean(PLAIN))


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("strays", [(3,), (3, 9), (20, 180), (150,), (150, 190), (199,)])
def test_stray_quotes_lose_no_row(strays, separator, read, clean):
    table = TABLE.copy()
    for row, cell in zip(strays, ['"near the mill', 'gap of 3"'], strict=False):
        table.loc[row, "city"] = cell
    lines = [list(table), *table.astype(str).to_numpy()]
    planned = read("".join(separator.join(line) + "\n" for line in lines))
    assert_same(planned, clean(table))
    assert "1 stray quote as plain text, the first at" in said(planned)
    assert f"line {strays[0] + 2}." in said(planned)


def test_a_stray_quote_among_quoted_cells_loses_no_row(read, clean):
    table = TABLE.assign(city=TABLE.city.str.replace(" ", ", "))
    table.loc[100, "city"] = "STRAY"
    planned = read(table.to_csv(index=False).replace("STRAY", '"near the mill'))
    assert_same(planned, clean(table.replace("STRAY", '"near the mill')))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.text('ab,"\\\n', max_size=6), min_size=1, max_size=8))
def test_quotes_may_be_escaped_with_backslashes(tmp_path_factory, cells):
    folder = tmp_path_factory.getbasetemp()
    notes = ['said "no", twice', *(f"<{cell}>" for cell in cells)] * 6
    table = pd.DataFrame({"note": notes, "y": np.arange(len(notes)) % 2})
    escaped = table.to_csv(index=False, doublequote=False, escapechar="\\", quoting=2)
    expected = plan(write(folder / "doubled.csv", table))
    assert_same(plan(write(folder / "escaped.csv", escaped)), expected)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (list(TABLE), {}),
        (["price", "units", "flag"], {}),
        (["price", "units", "flag"], {"sep": " "}),
        (["price", "weight", "y"], {"sep": ";", "decimal": ","}),
        (["city", "y"], {}),
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(columns, options, read, clean):
    table = TABLE.assign(flag=np.where(TABLE.member, -1, 1), weight=TABLE.units / 8)[columns]
    planned = read(table.to_csv(index=False, header=False, **options), "-1")
    names = [str(place + 1) for place in range(len(columns))]
    assert_same(planned, clean(table.set_axis(names, axis=1), target=names[-1]))
    assert "no header" in said(planned) and "header=True" in said(planned)


@pytest.mark.parametrize("rows", ["1,,,a\n" + "2,3,4,b\n5,6,7,a\n" * 9, "p,p\nq,q\n" * 9 + "p,p\n"])
def test_a_first_row_of_gaps_or_of_words_is_data_too(rows, read):
    assert read(rows, "-1").n_rows == 19


@pytest.mark.parametrize("target", ["y", "-1"])
def test_a_title_with_a_comma_does_not_make_decimal_commas_separators(target, read, clean):
    table = TABLE[["price", "y"]]
    text = "Sales, net\n\n" + table.to_csv(index=False, sep=";", decimal=",")
    assert_same(read(text, target), clean(table))


def test_new_rows_without_a_header_may_lack_the_target(read, tmp_path):
    table = TABLE[["y", "price", "units"]]
    planned = read(table.to_csv(index=False, header=False), "1")
    for columns in table, table.iloc[:, 1:]:
        new = write(tmp_path / "new", columns[:1].to_csv(index=False, header=False))
        (X,) = read_features([new], planned.encoding)
        np.testing.assert_array_equal(X, training_rows(planned).X[:1])
    with pytest.raises(InputError, match="has 1 columns, where 3 are expected, or 2 without"):
        read_features([write(tmp_path / "new", "5\n6\n")], planned.encoding)


def test_a_column_is_named_by_its_position_unless_one_has_that_name(read):
    assert (
        read(TEXT.replace("\n", ",\n"), "-1", features=["1", "-2"]).encoding.feature_names[0]
        == "price"
    )
    assert read(TEXT, "5").encoding.target == "member"
    numbered = read(TABLE.set_axis(range(6), axis=1), "5")
    assert (numbered.n_rows, numbered.classes.tolist()) == (200, ["no", "yes"])
    with pytest.raises(InputError, match="no column 7: positions go from 1 to 6"):
        read(TEXT, "7")


RUSSIAN = TABLE.assign(city=TABLE.city.map({"Zürich": "Тверь", "New York": "Омск"}).fillna("Уфа"))


@pytest.mark.parametrize(
    ("content", "options", "table"),
    [
        *[
            (RUSSIAN.to_csv(index=False).encode(e), {"encoding": e}, RUSSIAN)
            for e in ("cp1251", "shift_jis", "utf-16-be")
        ],
        (TABLE.to_csv(index=False, sep="~"), {"separator": "~"}, TABLE),
        (TABLE.to_csv(index=False, quotechar="^", quoting=1), {"quote": "^"}, TABLE),
        (TEXT.replace("Zürich", '"Z"'), {"quote": "none"}, TABLE.replace("Zürich", '"Z"')),
        ("a,b,c,d,e,f\n" + TEXT, {"skip_lines": 1}, TABLE),
        (workbook(notes=[["none"]], sales=CELLS), {"sheet": "Sales"}, TABLE),
        (workbook(notes=[["none"]], sales=CELLS), {"sheet": "2"}, TABLE),
        (
            TABLE.assign(units=-999.0 * TABLE.member + 1).replace(-998, -999),
            {"missing": ["-999"]},
            TABLE.assign(units=np.where(TABLE.member, np.nan, 1)),
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_guess_can_be_overruled_and_new_files_follow(
    content, options, table, read, clean, tmp_path
):
    assert_same(planned := read(content, **options), clean(table))
    restored = type(planned.encoding).from_json(json.loads(json.dumps(planned.encoding.to_json())))
    X = np.concatenate([dense(X) for X in read_features([tmp_path / "data"], restored)])
    np.testing.assert_array_equal(X, dense(training_rows(planned).X))


def test_the_guess_of_a_header_can_be_overruled(read):
    assert read("2021,2022,2023\n" + "1,2,0\n3,4,1\n" * 9, "-1", header=True).n_rows == 18
    assert read("a,b\nc,d\ne,d\nf,g\nh,g\n", "2", header=False).n_rows == 5


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TEXT, {"encoding": "klingon"}, "encoding='klingon' isn't known"),
        (TEXT.encode("cp1252"), {"encoding": "utf-8"}, "isn't in encoding='utf-8'"),
        (TEXT, {"separator": "::"}, "separator must be one ASCII character"),
        (TABLE.to_parquet(), {"separator": ";"}, "separator has no effect on"),
        (TEXT, {"sheet": "1"}, "sheet has no effect on"),
        (workbook(sales=CELLS), {"sheet": "costs"}, "no sheet='costs'; it has 'sales'"),
        (TABLE.to_csv(index=False, sep="~"), {}, "no column 'y'.* give separator"),
        (json.dumps(RECORDS)[:-40], {}, "record 200 isn't valid JSON"),
        (json.dumps([*RECORDS, {"price": "lots", "y": "no"}]), {}, "record 201, column 'price'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_refusal_names_what_would_settle_it(content, options, message, read):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_svmlight_may_have_unsorted_and_huge_indices(read, clean):
    rows = [(i % 2, i % 7 + 1, i % 3 + 1) for i in range(100)]
    unsorted = read("".join(f"{y} 9:{a} 2:{b}\n" for y, a, b in rows), None)
    assert_same(unsorted, clean("".join(f"{y} 2:{b} 9:{a}\n" for y, a, b in rows), target=None))
    hashed = read("".join(f"{y} {2**63 + a}:1 {-b}:1\n" for y, a, b in rows), None)
    X = training_rows(hashed).X
    assert (X.nnz, len(set(X.indices))) == (200, 10) and "Hashed" in said(hashed)


@pytest.mark.parametrize("options", [{}, {"on_bad_rows": "skip"}])
@pytest.mark.parametrize("words", [["X", "Y"] * 10, ["unknown"]])
@pytest.mark.parametrize("is_late", [False, True])
def test_words_among_a_few_numbers_make_categories(words, is_late, options, read):
    numbers = [str(i % 22 + 1) for i in range(1200)]
    codes = numbers + words if is_late else numbers[:5] + words + numbers[5:]
    planned = read(pd.DataFrame({"code": codes, "y": np.arange(len(codes)) % 2}), **options)
    assert planned.encoding.feature_names == sorted(f"code={code}" for code in set(codes))
    assert planned.n_rows == len(codes) and "'code' is read as text" in said(planned)


def test_a_word_among_measurements_is_an_error_even_if_they_start_alike(read):
    cells = [0] * 1100 + [i / 7 for i in range(200)] + ["lots"]
    with pytest.raises(InputError, match=r"line 1302, column 'x': 'lots' .* on_bad_rows='skip'"):
        read(pd.DataFrame({"x": cells, "y": np.arange(len(cells)) % 2}))


def test_na_is_a_label_if_the_user_says_so(read):
    table = TABLE.assign(y=np.resize(["NA", "EU", "AS", "NA"], 200))
    assert (guessed := read(table)).n_rows == 100 and "with missing" in said(guessed)
    for planned in read(table, missing=[]), read(table, classes=["NA", "EU", "AS"]):
        assert (planned.n_rows, planned.classes.tolist()) == (200, ["AS", "EU", "NA"])


@pytest.mark.parametrize(
    "counter",
    [
        range(200),
        range(5001, 5201),
        [*range(120), *range(80)],
        [*range(9), None, *range(10, 200)],
        range(200, 0, -1),
        np.delete(np.arange(220), range(3, 220, 11)),
    ],
)
def test_a_row_counter_is_left_out_whatever_it_is_called(counter, read, clean):
    table = TABLE.assign(Zeile=counter)
    assert_same(planned := read(table), clean())
    assert "'Zeile' seems to count the rows" in said(planned)
    assert "Zeile" in read(table, features=["Zeile", "price"]).encoding.feature_names


@pytest.mark.parametrize("values", [range(1801, 2001), sorted(TABLE.units), [*range(50)] * 4])
def test_years_and_sorted_measurements_are_no_counters(values, read):
    assert "x" in read(TABLE.assign(x=values)).encoding.feature_names


def test_dates_may_be_compact_or_serial(read, clean):
    compact = TABLE.assign(day=TABLE.day.dt.strftime("%Y%m%d").astype(int))
    serial = TABLE.assign(day=(TABLE.day - pd.Timestamp("1899-12-30")).dt.days)
    for planned in read(compact), read(compact.to_parquet()), read(serial, date=["day"]):
        assert planned.encoding.features[2].centre == clean().encoding.features[2].centre
    assert_same(planned, clean())
    assert "If they are dates, give date='day'" in said(read(serial)) and not said(planned)


def test_numbers_that_only_begin_like_dates_are_numbers(read):
    x = [20240101 + i % 28 for i in range(1100)] + [5]
    (feature,) = read(pd.DataFrame({"x": x, "y": np.arange(1101) % 2})).encoding.features
    assert feature.field.kind == "number" and feature.centre == pytest.approx([np.mean(x)])


@pytest.mark.parametrize("spelling", ["%H:%M", "%I:%M:%S %p"])
def test_a_clock_is_a_time_of_day(spelling, read, clean):
    seconds = TABLE.units % 1440 * 60
    clock = pd.to_datetime(seconds, unit="s").dt.strftime(spelling)
    assert_same(read(TABLE.assign(units=clock)), clean(TABLE.assign(units=seconds)))


def test_a_spreadsheets_errors_are_gaps(read, clean):
    errors = TABLE.astype({"price": object})
    errors.loc[[5, 150], "price"] = ["#DIV/0!", "#VALUE!"]
    assert_same(read(errors), clean(TABLE.assign(price=TABLE.price.drop([5, 150]))))


@pytest.mark.parametrize("name", [None, "order"])
def test_a_frames_index_is_no_feature_unless_it_is_asked_for(name, read, clean, tmp_path):
    table = TABLE.set_axis(pd.Index(np.arange(200) % 7 * 3, name=name))
    dd.from_pandas(table, 2, sort=False).to_parquet(tmp_path / "parts")
    assert_same(plan(tmp_path / "parts"), clean())
    assert_same(planned := read(table.to_parquet(), "-1"), clean())
    assert "index" in said(planned)
    column = name or "__index_level_0__"
    assert read(table.to_parquet(), features=[column]).encoding.feature_names == [column]


def test_durations_and_far_dates_in_parquet_have_their_true_values(tmp_path):
    days = np.array(["2024-01-01", "9999-12-31"], "M8[us]")
    for unit in "s", "ms":
        waits = np.array([60, 120], "m8[s]").astype(f"m8[{unit}]")
        table = pa.table({"wait": waits, "until": days, "y": [0, 1]})
        pq.write_table(table, tmp_path / f"{unit}.parquet", use_deprecated_int96_timestamps=True)
    wait, until = plan(tmp_path).encoding.features
    assert (wait.centre, until.centre) == ([90], [days.astype("M8[s]").astype(float).mean()])


def test_a_delta_table_gives_its_current_rows(clean, tmp_path):
    def commit(version, *actions):
        write(table / "_delta_log" / f"{version:020}.json", "\n".join(map(json.dumps, actions)))

    table = tmp_path / "table"
    for name, rows in {"a 1": TABLE[:100], "b": TABLE[:30], "c": TABLE[100:]}.items():
        write(table / f"{name}.parquet", rows.to_parquet(index=False))
    added = [{"add": {"path": path}} for path in ("a%201.parquet", "b.parquet")]
    commit(0, *added)
    commit(1, {"remove": {"path": "b.parquet"}}, {"add": {"path": "c.parquet"}})
    for path in table, table / "*.parquet":
        assert_same(plan(path), clean())
    (table / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(InputError, match="a Delta table that has a log that can't be followed"):
        plan(table)
    pq.write_table(
        pa.Table.from_pylist(added), table / "_delta_log" / f"{0:020}.checkpoint.parquet"
    )
    assert_same(plan(table), clean())
    commit(2, {"add": {"path": "c.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(InputError, match="a Delta table that has deletion vectors"):
        plan(table)


def tsv(cells, separator="\t"):
    """200 rows, with these remarks by row. One that starts with # is a whole line."""
    lines = [[str(i / 7), cells.get(i, "dry"), "ab"[i % 2]] for i in range(200)]
    lines = [line[1:2] if line[1].startswith("#") else line for line in lines]
    return "".join(separator.join(line) + "\n" for line in [["x", "remark", "y"], *lines])


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize(
    ("cells", "rows"),
    [
        ({3: '"He said ""no"""', 10: '"big', 150: '3"'}, 200),
        ({10: '"big', 12: "# a note", 150: '3"'}, 199),
        ({10: '# note,"unfinished', 150: '# 5" disk'}, 198),
        ({10: '# note,"unfinished'}, 199),
    ],
)
def test_other_untidy_lines_do_not_hide_a_stray_quote(cells, rows, separator, read):
    assert read(tsv(cells, separator)).n_rows == rows


def test_a_cell_whose_few_lines_could_be_rows_is_read_as_quoted_with_a_notice(read):
    letter = "Dear Sir\nthanks, all is well\nRegards, Bob"
    planned = read(pd.DataFrame({"y": ["a", "b"] * 50, "text": [letter, *["ok"] * 49] * 2}))
    assert (planned.n_rows, planned.classes.tolist()) == (100, ["a", "b"])
    assert "2 quoted cells whose lines could be rows" in said(planned)


def test_a_line_that_is_cut_off_within_quotes_takes_no_other_with_it(read):
    text = tsv(dict.fromkeys(range(200), '"a, b"'), ",").replace('\n1.0,"a, b",b', '\n1.0,"a')
    with pytest.raises(InputError, match=r"line 9, .* has 2 cells"):
        read(text)
    assert read(text, on_bad_rows="skip").n_rows == 199


def test_backslashes_may_first_escape_a_quote_far_down(read):
    planned = read(tsv({150: r'"say \"hi\", ok"'}, ","))
    assert 'remark=say "hi", ok' in planned.encoding.feature_names


@pytest.mark.parametrize("separator", "\t;|")
def test_commas_in_a_column_of_lists_are_no_separators(separator, read):
    text = tsv(dict.fromkeys(range(200), "Action,Comedy,Drama,War"), separator)
    assert read(text, "-1").encoding.feature_names == ["x", "remark=Action,Comedy,Drama,War"]


def test_a_row_may_start_with_the_comment_mark(read):
    text = TEXT.replace(ROWS[150], "#" + ROWS[150])
    assert read(text, features=["units"]).n_rows == 200
    assert read(text, features=["units"], comment="#").n_rows == 199
    with pytest.raises(InputError, match="has 1 cells"):
        read(TEXT + "# the end\n", comment="none")


def test_many_comments_may_come_first(read, clean):
    assert_same(read("# a\n" * 99 + TEXT), clean())


@pytest.mark.parametrize("options", [{"lineterminator": "\r\n"}, {"quoting": 1}])
def test_a_header_of_text_columns_may_be_repeated_in_another_form(options, read):
    table = TABLE[["city", "y"]]
    assert read(table.to_csv(index=False) + table.to_csv(index=False, **options)).n_rows == 400


def test_an_aligned_index_without_a_name_is_left_out(read, clean):
    assert_same(read(PLAIN.to_string()), clean(PLAIN))
    assert_same(read(PLAIN.to_csv(sep=" ", index_label=False)), clean(PLAIN))
    assert_same(read(TABLE[:99].to_string()), clean(TABLE[:99]))


def test_the_first_sheet_is_read_whatever_the_others_are_called(read):
    assert read(workbook(**{"2": CELLS, "1": CELLS[:50]})).n_rows == 200


def test_the_first_of_some_new_rows_is_taken_for_neither_a_title_nor_units(read, tmp_path):
    table = TABLE[["price", "units", "city", "y"]]
    rest = table[:9].iloc[:, :3].to_csv(index=False, header=False)
    unnamed = read(table.to_csv(index=False, header=False), "-1").encoding
    assert sum(map(len, read_features([write(tmp_path / "new", ",,Ely\n" + rest)], unnamed))) == 10
    new = write(tmp_path / "new", "price,units,city\nunknown,,Ely\n" + rest)
    with pytest.raises(InputError, match="line 2, column 'price'"):
        list(read_features([new], read(table).encoding))


def test_a_setting_that_an_amount_is_tabulated_against_is_no_counter(read):
    table = TABLE.assign(temperature=range(20, 220), y=np.arange(200) * 2.5)
    assert "temperature" in read(table).encoding.feature_names
