"""The same numbers, saved in many ways, give the same columns or a message with the cause."""

import datetime
import io

import numpy as np
import openpyxl
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from acr_optax.pinn._tables import MAX_BYTES, MAX_ROWS, read_table

CLEAN = {"t": [0, 0.5], "x": [-1.25, 1250.5], "u": [3e-5, 2]}
T, X = np.array([0, 1.0]), np.array([10, 20, 30.0])
GRID = T[:, None] + X


def read(source, **options):
    table = read_table(source, ("t", "x"), ("u", "v"), **options)
    assert all(column.dtype == np.float64 and column.ndim == 1 for column in table.values())
    return {name: column.tolist() for name, column in table.items()}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


SPELLINGS = {
    "clean": "t,x,u\n0,-1.25,3e-5\n0.5,1250.5,2\n",
    "Windows": "\ufefft,x,u\r\n0,-1.25,3e-5\r\n0.5,1250.5,2",
    "decimal commas": "t;x;u\n0;-1,25;3E-05\n0,5;1.250,5;2\n",
    "quoted decimal commas": 't,x,u\n0,"-1,25",3e-5\n"0,5","1250,5",2\n',
    "tabs": "t\tx\tu\n0\t-1.25\t3e-5\n0.5\t1,250.5\t2\n",
    "aligned": "  t [s]   x [m]   u\n  0   -1.25  3.0D-05\n0.5\t1250.5  2 \n",
    "case, order and padding": " U , X (m), t\n3e-5, -1.25, 0\n2, 1250.5, 0.5\n",
    "titles": "u against t and x\nRun,3\n\nt,x,u\n0,-1.25,3e-5\n0.5,1250.5,2\n",
    "padded title": "Rig 4;;\n;;\nt;x;u\n0;-1.25;3e-5\n;;\n0.5;1250.5;2\n",
    "comments": "# t,x,u\nt,x,u\n# first\n0,-1.25,3e-5\n\n% second\n0.5,1250.5,2\n",
    "header as a comment": "# t x u\n0 -1.25 3e-5\n0.5 1250.5 2\n",
    "trailing separators": "t,x,u,\n0,-1.25,3e-5,\n0.5,1250.5,2,,\n",
    "other columns": ',t,x,note,u\n,0,-1.25,"a,\nb",3e-5\n,0.5,1250.5,,2\n',
    "a note on some rows": "t,x,u,note\n0,-1.25,3e-5,ok\n0.5,1250.5,2\n",
    "full width": "t,x,u\n0,\uff0d1\uff0e25,3e-5\n0.5,1250.5,\uff12\n",
    "clock times": "t;x;u\n0:00:00;-1,25;3e-5\n00:00:00,5;1250,5;2\n",
    "row of units": "t,x,u\n[s],[m],[K]\n0,\u22121.25,3e-5\n0.5,1\u202f250.5,2\n",
    "labels with a hash": "sensor,t,x,u\n#1,0,-1.25,3e-5\n#2,0.5,1250.5,2\n",
    "rows commented out": "t,x,u\n0,-1.25,3e-5\n#0.2,1,1\n# 0.3,1,1\n#run 2\n0.5,1250.5,2\n",
    "a comment with the names": "u,x,t\n# t x u v\n3e-5, -1.25, 0\n2, 1250.5, 0.5\n",
    "two files joined": "t,x,u\n0,-1.25,3e-5\nt,x,u\n0.5,1250.5,2\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_as_people_save_it(saved, spelling):
    path = saved(SPELLINGS[spelling])
    assert read(path) == CLEAN
    everything = read_table(path, None).values()
    assert sorted(column.tolist() for column in everything) == sorted(CLEAN.values())


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 3), min_size=1),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (" ", "."), (" ", ",")]),
)
def test_any_finite_numbers_come_back_exactly(tmp_path_factory, rows, marks):
    separator, decimal = marks
    lines = [separator.join(f"{v:.17e}".replace(".", decimal) for v in row) for row in rows]
    path = tmp_path_factory.mktemp("table") / "data.txt"
    path.write_text("\n".join([separator.join("txu"), *lines]))
    assert list(zip(*read(path).values(), strict=True)) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x,u\n0,1,2\n\n0,nan,2\n", "Line 4 has 'nan' in the column 'x'"),
        ("t,x,u\n0,1,1e999\n", "Line 2 has '1e999'"),
        ("t,x,u\n0,1,2\n0,,2\n", "Line 3 has no value in the column 'x'"),
        ("t,x,u\n0,1,2\n0,1\n", "Line 3 has no value in the column 'u'"),
        ("t,x,u\n0,1,2\n#N/A,1,2\n", "Line 3 has '#N/A'"),
        ("t,x,u\n0,1,2\n#N/D,1,2\n", "Line 3 has '#N/D'"),
        ("t;x;u\n0;1;2\n#N/D;#N/D;#N/D\n", "Line 3 has '#N/D'"),
        ("id,t,x,u\n1,0,1,2\n#2,0,1,2\n", "Line 3 has '#2' in the column 'id'"),
        ("t,x,u (error),u mean\n0,1,2,3\n", r"'u \(error\)' may not be 'u'.*'u mean'.*columns="),
        ("Time,x,T,u\n0,1,300,3\n", "'T' may not be 't'.*'Time'.*columns="),
        ("Seconds,x,T,u\n0,1,300,3\n", "'T' may not be 't'.*'Seconds'.*columns="),
        ("t,x,U,speed\n0,1,230,3\n", "'U' may not be 'u'"),
        ("t,x,u,note\n0,0,20\n0,1,20,5\n", "Line 3 has 4 values.*other rows have 3"),
        ("t,x,u,note\n0,1,250.5,7,\n0,0,20,\n", "Line 2 has 5 values.*other rows have 4"),
        ("t,x,u\n2024-05-17 09:30,1,2\n", "Line 2 .* a date, .*origin='2024-05-17 09:30'"),
        ("t,x,u\n23:59:59,1,2\n00:00:01,2,2\n", "Line 3 .* clock goes back"),
        ("t,x,u\n09:00:00,1,2\n17:00:00,1,2\n09:30:00,1,2\n", "Line 4 .* clock goes back"),
        ("t,x,u\n09:30:00,1,2\n60,1,2\n", "Line 3 has '60'.*all times alike"),
        ("t,x,u\n09:30,1,2\n", "Line 2 has '09:30'.*hh:mm:ss"),
        ("t,x,u\n01/02/2024 09:30,1,2\n", "Line 2 .*dates like 2024-05-17"),
        ("% x,u (K) @ t=0.5,u (K) @ t=1\n0,1,2\n", "a column for each time.*one row for each"),
        ("% x  T (K) @ t=0.5  T (K) @ t=1\n0 1 2\n", "a column for each time"),
        ("t,u,x\n# t x u\n0 1 2\n", "Lines 1 and 2 order the columns differently"),
        ("t,x,u\nNA,NA,NA\n0,1,2\n", "Line 2 has 'NA'"),
        ("t,x,u\n0,1,\x1b[2J\n", r"'\\x1b\[2J'"),
        ("t,x,u\n0,5,1,2\n", "Line 2 has 4 values.*decimal commas"),
        ("t x n u m\n0 1 2 3\n", "Line 2 has 4 values"),
        ("t;x;u\n0,5;1;2\n0.5;1;2\n", "Line 3 has '0.5'.*one mark throughout"),
        ("t;x;u\n0;1,250;2\n", "Line 2 has '1,250'.*decimal="),
        ("t;x;u\n0;1.250;2\n", "Line 2 has '1.250'.*decimal="),
        ('t,x,u,note\n0,1,2,"open\n0,1,2,b\n', "Line 2 is malformed"),
        ("time,x,u\n0,1,2\n", r"no column 't' among \['time', 'x', 'u'\].*columns="),
        ("t,x,u,u\n0,1,2,3\n", "could each be 'u'"),
        ("0,1,2\n3,4,5\n", "No line names the columns"),
        ("", "No line names the columns"),
        ("t,x,u\n", "no rows"),
        ("t,x,u (\u00b0C)\n0,1,2\n".encode("cp1252"), "Save it as CSV in UTF-8"),
    ],
)
def test_faults_in_text_are_located(saved, text, message):
    with pytest.raises(ValueError, match=rf"data\.csv.*{message}"):
        read(saved(text))


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.25), (".", 1250)])
def test_decimal_settles_an_ambiguous_file(saved, decimal, value):
    assert read(saved("t;x\n0;1,250\n"), decimal=decimal)["x"] == [value]


@pytest.mark.parametrize("header", ["T,t", "T,t\nK,s", "T [K],t [s]", "T,t (s)"])
def test_time_and_temperature_are_told_apart(saved, header):
    table = read_table(saved(f"{header}\n300,1\n"), ("t",), ("T",))
    assert (table["t"].item(), table["T"].item()) == (1, 300)


@pytest.mark.parametrize(
    ("times", "origin", "seconds"),
    [
        (["09:30:00", "25:00:01.5"], None, [34200, 90001.5]),
        (["09:30:00", "09:31:00"], datetime.time(9, 30), [0, 60]),
        (["2024-02-28 23:59:59", "2024-03-01T00:00:00.25"], "2024-02-29", [-1, 86400.25]),
        (["2024-03-31T01:59+01:00", "2024-03-31T03:00+02:00"], "2024-03-31T00:00Z", [3540, 3600]),
    ],
)
def test_times_become_seconds(saved, times, origin, seconds):
    text = "t,x\n" + "".join(f"{time},1\n" for time in times)
    assert read(saved(text), origin=origin)["t"] == seconds


def test_each_sensor_has_its_own_clock(saved):
    text = "t,x\n00:00:00,1\n23:00:00,1\n00:00:00,2\n23:00:00,2\n"
    assert read(saved(text))["t"] == [0, 82800, 0, 82800]


def test_numpy_times_become_seconds():
    dates = np.array(["2024-05-17T00:01", "2024-05-18"], "datetime64[ns]")
    assert read({"t": dates, "x": 0}, origin=dates[0])["t"] == [0, 86340]
    assert read({"t": dates - dates[0], "x": 0})["t"] == [0, 86340]


@pytest.mark.parametrize(
    ("time", "origin", "message"),
    [
        ("2024-05-17T09:30Z", "2024-05-17", "a date with a time zone"),
        ("09:30:00", "2024-05-17", "a clock time"),
        ("1715938200", "2024-05-17", "origin= needs times"),
        ("2024-05-17", "17.5.2024", "origin must be a date"),
    ],
)
def test_an_origin_must_be_of_the_kind_of_the_times(saved, time, origin, message):
    with pytest.raises(ValueError, match=message):
        read(saved(f"t,x\n{time},1\n"), origin=origin)


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "data.xlsx")
    return folder / "data.xlsx"


@pytest.mark.parametrize(
    ("times", "origin"),
    [
        ([0, 30], None),
        ([datetime.time(), datetime.time(0, 0, 30)], None),
        ([datetime.timedelta(hours=30, seconds=s) for s in (0, 30)], "30:00:00"),
        ([datetime.datetime(2024, 5, 17, 0, 0, s) for s in (0, 30)], "2024-05-17"),
    ],
)
def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path, times, origin):
    rows = [["Rig 4"], [], [None, "t", "x\n[m]", "u"], *([None, t, 1.125, "2"] for t in times)]
    path = workbook(tmp_path, notes=[["by", "date"], [1, 2]], log=rows)
    assert read(path, origin=origin) == {"t": [0, 30], "x": [1.125] * 2, "u": [2, 2]}
    assert read(path, origin=origin, decimal=",")["x"] == [1.125] * 2


def test_faults_in_a_workbook_are_located(tmp_path, saved):
    rows = [["t", "x"], [0, 1], [], [1, "#DIV/0!"]]
    with pytest.raises(ValueError, match="Sheet 'log': Line 4 has '#DIV/0!'"):
        read(workbook(tmp_path, log=rows))
    with pytest.raises(ValueError, match=r"sheets \['a', 'b'\] all have the columns"):
        read(workbook(tmp_path, a=rows, b=rows))
    with pytest.raises(ValueError, match="cannot be read"):
        read(saved("t,x\n0,1\n", "text.xlsx"))


def test_columns_settles_a_doubtful_name(saved):
    path = saved("Time,x,T,u (error),u mean,v (K) @ t=1,v (K) @ t=2\n1,2,3,4,5,6,7\n")
    columns = {"t": "Time", "u": "u mean", "v": "v (K) @ t=2"}
    assert read(path, columns=columns) == {"t": [1], "x": [2], "u": [5], "v": [7]}


def test_columns_renames_and_frees_the_old_name():
    source = {"t": 1, "x": 2, "V": 3}
    assert read(source, columns={"u": "v"}) == {"t": [1], "x": [2], "u": [3]}
    assert read(source, columns={"t": "x", "x": "t"}) == {"t": [2], "x": [1], "v": [3]}


@pytest.mark.parametrize("suffix", [".npz", ".mat", None])
@pytest.mark.parametrize(
    "arrays",
    [
        {"t": T, "x": X, "u": GRID},
        {"t": T[None], "x": X[:, None], "u": GRID.T, "notes": "rig 4"},
        {"t": T[:, None] + 0 * X, "x": 0 * T[:, None] + X, "u": GRID},
        {"t": T.repeat(3), "x": np.tile(X, 2)[None], "u": GRID.reshape(-1, 1)},
    ],
)
def test_grids_in_any_layout(tmp_path, arrays, suffix):
    source = tmp_path / f"grid{suffix}" if suffix else arrays
    if suffix == ".npz":
        np.savez(source, **arrays)
    if suffix == ".mat":
        scipy.io.savemat(source, arrays)
    rows = sorted(zip(*read(source).values(), strict=True))
    assert rows == [(t, x, t + x) for t in T for x in X]


def test_a_square_grid_needs_its_axes():
    square = {"t": T, "x": X[:2], "u": GRID[:, :2].T}
    with pytest.raises(ValueError, match=r"axes=\('x', 't'\)"):
        read(square)
    table = read(square, axes=("x", "t"))
    assert table["u"] == np.add(table["t"], table["x"]).tolist()


def test_a_scalar_is_shared_by_all_rows():
    assert read({"t": 2, "x": X[:, None]}) == {"t": [2, 2, 2], "x": X.tolist()}


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"t": T[:, None], "x": X[None]}, {}, "shapes do not agree"),
        ({"t": X, "x": X, "u": GRID}, {}, "do not make a grid"),
        ({"t": 0, "x": X, "u": GRID}, {}, "do not make a grid"),
        ({"t": T, "x": X, "u": GRID}, {"axes": ("x", "t")}, "does not fit"),
        ({"t": T, "x": [0, np.nan]}, {}, r"'x' is nan at index \[1\]"),
        ({"t": T, "x": np.ma.array(T, mask=[1, 0])}, {}, r"'x' is nan at index \[0\]"),
        ({"t": T, "x": 1j * T}, {}, "real numbers"),
        ({"t": T, "x": [[1], [1, 2]]}, {}, "real numbers"),
        ({"t": T, "x": T}, {"columns": {"u": "usol"}}, "no column 'usol'"),
        ({"t": T, "x": T}, {"columns": {"usol": "u"}}, "goes on the right"),
        ({"t": T, "x": T}, {"decimal": "comma"}, "got 'comma'"),
        ({"t": 0, "x": np.broadcast_to(0, MAX_ROWS + 1)}, {}, "10,000,000 rows"),
    ],
)
def test_faults_in_arrays_are_named(arrays, options, message):
    with pytest.raises(ValueError, match=message):
        read(arrays, **options)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "data.npz", t=T, x=np.array([1.0, 2.0], dtype=object))
    with pytest.raises(ValueError, match="Save arrays of numbers"):
        read(tmp_path / "data.npz")


@pytest.mark.parametrize("length", [0, 10, 150, 250])
@pytest.mark.parametrize("name", ["data.npz", "data.mat"])
def test_truncated_archives_are_explained(saved, name, length):
    whole, arrays = io.BytesIO(), {"t": T, "x": X, "u": GRID}
    np.savez(whole, **arrays) if name.endswith("npz") else scipy.io.savemat(whole, arrays)
    with pytest.raises(ValueError, match="cannot be read"):
        read(saved(whole.getvalue()[:length], name))


def test_files_past_the_limits_are_refused(saved):
    with pytest.raises(ValueError, match="10,000,000 rows"):
        read(saved("t,x\n" + "0,0\n" * (MAX_ROWS + 1)))
    path = saved("")
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ValueError, match="the limit is 1,073,741,824"):
        read(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no file at .*absent\.csv"):
        read(tmp_path / "absent.csv")
