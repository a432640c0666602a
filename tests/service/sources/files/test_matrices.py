import pytest
from numpy.testing import assert_allclose

from regime_service.sources.files import ReadOptions
from regime_service.sources.files.matrices import read_matrix
from regimes.chains import MarkovChain
from tests.errors import raises_error


def read_chain(text):
    matrix_file = read_matrix(text.encode(), ReadOptions())
    return MarkovChain(matrix_file.rows, matrix_file.states)


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("0.9,0.1\n0,1", "01"),
        ("0.9 0.1\n0 1\n", "01"),
        ("a,b\n0.9,0.1\n0,1\n", "ab"),
        ("0,1\n0.9,0.1\n0,1\n", "01"),
        ("1;2\n90;10\n0;100\n", "12"),
        ("0,1\n0,0.9,0.1\n1,0,1\n", "01"),
        ("a,0.9,0.1\nb,0,1\n", "ab"),
        (",a,b\na,0.9,0.1\nb,,1\n", "ab"),
        ("a,b\na,0.9,0.1\nb,0,1\n", "ab"),
        ("from,b,a\na,0.1,0.9\nb,1,0\n", "ab"),
        ("from,to_a,to_b\na,90,10\nb,-,100\n", "ab"),
        (",0,1\n0,0.9,0.1\n1,0,1\n", "01"),
        ("from,1,2\n1,0.9,0.1\n2,0,1\n", "12"),
        ("stage,one,two\n1,0.9,0.1\n2,0,1\n", "12"),
        ("One-year moves\n\nvon;a;b;Total\na;90,0 %;10,0 %;100 %\nb;0 %;100 %;100 %\n\nSource: us\n", "ab"),
        ("b,a,from,remarks\n0.1,0.9,a,checked\n1,0,b,\n", "ab"),
        (",30,default\n30,0.9,0.1\ndefault,0,1\n", ["30", "default"]),
        ("[[0.9, 0.1], [0, 1]]", "01"),
        ('{"states": ["a", "b"], "matrix": [[90, 10], [0, 100]], "other": 1}', "ab"),
    ],
)
def test_matrix_is_read_in_every_layout(text, states):
    chain = read_chain(text)
    assert chain.states == tuple(states)
    assert_allclose(chain.matrix, [[0.9, 0.1], [0, 1]])


@pytest.mark.parametrize(
    ("text", "reason", "fields"),
    [
        ("0.5,0.5,0\n0.5,0.5\n0,0,1\n", "matrix_not_square", {"row": 2, "entry_count": 2}),
        ("0.5,0.5\n0.5,0.4,0.1\n", "matrix_not_square", {"row": 2, "entry_count": 3}),
        ("a,b,c\n0.5,0.5,0\n0.5,0.5,0\n", "matrix_not_square", {"row": 1}),
        (",a,b\na,0.9,0.1\nb,0.5,0.4\n", "wrong_row_sum", {"row": 2, "state": "b", "row_sum": 0.9}),
    ],
)
def test_invalid_matrix_row_is_reported(text, reason, fields):
    with raises_error(reason, **fields):
        read_chain(text)


@pytest.mark.parametrize(
    ("text", "reason", "fields"),
    [
        (",a,b\na,0.9,0.1\nb,half,0.5\n", "not_a_number", {"value": "half"}),
        (",b,c\na,0.9,0.1\nb,0.5,0.5\n", "mismatched_state_labels", {"rows": ["a", "b"], "columns": ["b", "c"]}),
        ("[[0.9, 0.1], [0, true, {}]]", "invalid_matrix_json", {"location": ["matrix", 1, 2]}),
        ("", "empty_file", {}),
        ("some\nwords\n", "no_numeric_rows", {}),
    ],
)
def test_unreadable_matrix_file_is_rejected(text, reason, fields):
    with raises_error(reason, **fields):
        read_chain(text)


def test_rating_matrix_without_absorbing_rows_reports_the_missing_states():
    with raises_error("missing_matrix_rows", states=["D", "NR"], row_count=2, column_count=4):
        read_matrix(b"from,A,B,D,NR\nA,90,5,1,4\nB,5,80,10,5\n", ReadOptions())


def test_first_row_of_zero_and_one_is_not_a_header_in_a_square_matrix():
    assert_allclose(read_chain("0,1\n0.5,0.5\n").matrix, [[0, 1], [0.5, 0.5]])
