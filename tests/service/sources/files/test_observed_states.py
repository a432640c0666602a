import io

import pandas as pd
import pytest

from regime_service.sources.files import ReadOptions
from regime_service.sources.files.observed_states import read_observed_states
from regimes.chains import MarkovChain, estimate
from tests.errors import raises_error
from tests.regimes.chains.examples import LOAN_MATRIX, LOAN_STATES, simulate_panel
from tests.service.sources.files.helpers import list_remedies

LOANS = simulate_panel(MarkovChain(LOAN_MATRIX, LOAN_STATES), 30, 14)
LOANS["id"] += 100_001


def make_csv(frame=LOANS, **options):
    return frame.to_csv(**{"index": False, **options}).encode()


def write_to_bytes(write):
    buffer = io.BytesIO()
    write(buffer, index=False)
    return buffer.getvalue()


def count_transitions(content, **options):
    return estimate(read_observed_states(content, ReadOptions(), **options).frame).counts


CONTENT_FACTORIES = {
    "plain": make_csv,
    "row numbers": lambda: make_csv(index=True),
    "no header": lambda: make_csv(header=False),
    "shuffled": lambda: make_csv(LOANS.sample(frac=1, random_state=0)),
    "by month": lambda: make_csv(LOANS.sort_values("date")),
    "other names": lambda: make_csv(LOANS.set_axis(["LoanNumber", "Reporting Period", "DelinquencyStatus"], axis=1)),
    "unknown names": lambda: make_csv(LOANS.set_axis(["Kredit", "Stichtag", "Klasse"], axis=1)),
    "more columns": lambda: make_csv(
        LOANS.assign(balance=1000.5, note="x")[["note", "state", "balance", "date", "id"]]
    ),
    "German": lambda: make_csv(sep=";", date_format="%d.%m.%Y"),
    "American": lambda: make_csv(date_format="%m/%d/%y"),
    "months": lambda: make_csv(date_format="%Y%m"),
    "month names": lambda: make_csv(date_format="%b-%Y"),
    "period numbers": lambda: make_csv(LOANS.assign(date=LOANS.groupby("id").cumcount())),
    "title and footer": lambda: b"Loan book\n\n" + make_csv() + b"\nSource: servicing\nTotal,,420\n",
    "two exports joined": lambda: make_csv(LOANS[:100]) + make_csv(LOANS[100:]),
    "a column a month": lambda: make_csv(LOANS.pivot(index="id", columns="date", values="state"), index=True),
    "typed by hand": lambda: make_csv().replace(b"good", b"GOOD", 3).replace(b"paid", b"paid.", 1),
    "xlsx": lambda: write_to_bytes(LOANS.to_excel),
    "parquet": lambda: write_to_bytes(LOANS.astype({"state": "category"}).to_parquet),
}


@pytest.mark.parametrize("layout", CONTENT_FACTORIES)
def test_every_layout_gives_the_same_transition_counts(layout):
    result = estimate(read_observed_states(CONTENT_FACTORIES[layout](), ReadOptions()).frame)
    assert (result.states, result.counts) == (sorted(LOAN_STATES), estimate(LOANS).counts)


@pytest.mark.parametrize("header", [b"", b"state\n"])
def test_blank_line_in_a_sequence_is_a_gap(header):
    assert count_transitions(header + b"a\nb\n\nb\na\nNA\na\n") == [[0, 1], [1, 0]]


def test_none_and_numbers_are_states():
    content = b"step,state\n1,None\n2,30.0\n3,30\n4,None\n"
    assert estimate(read_observed_states(content, ReadOptions()).frame).states == ["30", "None"]


def test_state_may_equal_its_column_name():
    assert count_transitions(b"step,default\n1,ok\n2,default\n3,ok\n") == [[0, 1], [1, 0]]


def test_ambiguous_state_column_requires_the_option():
    content = make_csv(LOANS.assign(status=LOANS["state"], state="TX"))
    with raises_error("ambiguous_state_column") as raised:
        count_transitions(content)
    assert list_remedies(raised.value) == ["state_column=NAME"]
    assert count_transitions(content, state_column="Status") == estimate(LOANS).counts


@pytest.mark.parametrize(
    ("content", "reason", "fields"),
    [
        (make_csv() + b"7,soon,good\n", "state_without_date", {"line": 422, "value": "soon"}),
        (make_csv() + b",2020-01-31,good\n", "state_without_id", {"line": 422}),
        (make_csv() + b"7,2020-01-31,good, mostly\n", "too_many_cells", {"line": 422}),
        (make_csv() + b"7,2020-01-31,go", "truncated_file", {"value": "go"}),
        (
            make_csv(LOANS.assign(date=pd.Series(range(420)) % 14).rename(columns={"date": "x"})),
            "ambiguous_date_column",
            {"choices": ["x"]},
        ),
    ],
    ids=["date", "id", "ragged", "cut", "unnamed"],
)
def test_invalid_file_error_reports_its_location(content, reason, fields):
    with raises_error(reason, **fields):
        count_transitions(content)


def test_empty_state_column_is_rejected():
    with raises_error("empty_state_column", column="state"):
        read_observed_states(make_csv(LOANS.assign(state="")), ReadOptions(), None, None)


def test_states_on_a_single_line_are_rejected():
    with raises_error("no_data_rows"):
        read_observed_states(b"up,down,up,up\n", ReadOptions())


def test_header_without_states_is_rejected():
    with raises_error("header_without_states", column="grade"):
        read_observed_states(b"grade\n", ReadOptions(), None, "grade")


def test_conflicting_states_require_the_repeats_option():
    file = b"id,date,rating\n1,2024-01-31,A\n2,2024-01-31,A\n1,2024-01-31,B\n2,2024-01-31,A\n1,2024-02-29,C\n"
    with raises_error("conflicting_states", date_count=1, lines=[2, 4]) as raised:
        read_observed_states(file, ReadOptions())
    assert list_remedies(raised.value) == ["repeats=first", "repeats=last"]
    assert read_observed_states(file, ReadOptions(repeats="first")).frame["state"].tolist() == ["A", "A", "C"]
    assert read_observed_states(file, ReadOptions(repeats="last")).frame["state"].tolist() == ["B", "A", "C"]


def test_exact_state_column_name_is_preferred():
    table = read_observed_states(
        b"CUSTOMERID,DATE,RatingNum,Rating\n1,2024-01-31,1,A\n2,2024-01-31,2,B\n", ReadOptions()
    )
    assert table.frame[["id", "state"]].to_dict("list") == {"id": ["1", "2"], "state": ["A", "B"]}
