"""The table model's features, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import SplineTransformer

from driftsync.coordinator.tables.text_fitting import fit_words, is_free_text
from driftsync.workers.tables import spelling
from driftsync.workers.tables.binner import Binner
from driftsync.workers.tables.bins import DATE_PARTS, Binned
from driftsync.workers.tables.cells import Cells, Field, Labels
from driftsync.workers.tables.words import words_of

X = Field("x", "number")


def encoded(values, *features):
    matrix = Binner(features)(Cells({X: np.array(values, float)}, len(values)))
    assert matrix.has_canonical_format and matrix.data.all()
    assert matrix.shape[1] == sum(len(feature.names) for feature in features)
    return matrix.toarray()


@pytest.mark.parametrize("n_knots", [2, 3, 8, 23])
def test_bins_are_splines_of_degree_one_that_stay_level_beyond_their_ends(n_knots):
    random = np.random.default_rng(n_knots)
    knots = np.sort(random.normal(size=n_knots))
    values = np.r_[random.normal(size=200) * 2, knots]
    splines = SplineTransformer(degree=1, knots=knots[:, None]).fit(knots[:, None])
    expected = splines.transform(values.clip(knots[0], knots[-1])[:, None])
    np.testing.assert_allclose(
        encoded(values, Binned(X, knots=knots.tolist())), expected, atol=1e-6
    )


def test_a_number_is_cut_off_but_its_share_of_a_linear_fit_is_not():
    found = encoded([12, 10, -90], Binned(X, centre=10, factor=0.5, slope=2))
    assert found.tolist() == [[1, 4], [0, 0], [-3, -200]]


def test_a_gap_is_filled_and_flagged_or_has_no_entry_and_nor_has_the_usual_value():
    filled = Binned(X, knots=[0, 4], fill=1, gaps=True)
    mostly_zero, mostly_empty = Binned(X, knots=[0, 4], usual=0, fill=0), Binned(X, knots=[0, 4])
    found = encoded([np.nan, 0], filled, mostly_zero, mostly_empty)
    assert found.tolist() == [[0.75, 0.25, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 1, 0]]


def test_known_values_have_their_own_features_and_others_spread_over_the_buckets():
    feature = Binned(X, values=[30, -1, 7], buckets=64)
    found = encoded([7, 30, -1, *range(100, 1100)], feature).argmax(axis=1)
    assert found[:3].tolist() == [2, 0, 1]
    assert set(found[3:]) == set(range(3, 67))


def test_a_dates_parts_follow_the_calendar():
    seconds = np.array([spelling.seconds("2024-03-03 13:30", None)])  # a Sunday, the 63rd day
    parts = {name: part(seconds)[0] for name, part in DATE_PARTS.items()}
    assert (parts["weekday"], parts["time of day"]) == (6, 13.5 * 3600)
    assert parts["day of year"] == pytest.approx(62, abs=1)


@pytest.mark.parametrize("cell", ["20240101", "45292", "1704067200", "1704067200000", "2024"])
def test_a_number_that_is_said_to_be_a_date_is_read_by_its_size(cell):
    assert spelling.date_number(cell) == spelling.seconds("2024-01-01", None)


@pytest.mark.parametrize("cell", ["7", "-45292", "20241301", "1234567", "soon"])
def test_other_numbers_are_no_dates(cell):
    assert spelling.date_number(cell) is None


def test_words_are_tf_idf():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(list("abcdefg!"), 6)) + f" once{i}" for i in range(30)]
    words, entries = fit_words(Field("x", "text"), dict.fromkeys(texts, 1), 1)
    oracle = TfidfVectorizer(analyzer=str.split, sublinear_tf=True, vocabulary=words.vocabulary)
    found = words.matrix(Labels(np.array([*range(30), -1, 0]), texts))
    expected = oracle.fit(texts).transform([*texts, "", texts[0]])
    np.testing.assert_allclose(found.toarray(), expected.toarray(), atol=1e-3)
    assert (sorted(words.vocabulary), entries) == (sorted("abcdefg!"), expected[:30].nnz)


def test_words_are_found_in_any_script():
    assert words_of("Don't PANIC_42!") == ["don", "'", "t", "panic_42", "!"]
    assert words_of("Ёж ест हिन्दी 很好ok") == ["ёж", "ест", "हिन्दी", "很", "好", "ok"]


@pytest.mark.parametrize(
    ("value", "distinct", "expected"),
    [
        ("it broke after {} days", 100, True),
        ("red|blue|{}", 100, True),
        ("这个产品很好{}", 100, True),
        ("New York {}", 10, False),
        ("a3f-{}-77c", 100, False),
    ],
)
def test_free_text_has_many_values_of_several_words(value, distinct, expected):
    assert is_free_text({value.format(i): 100 // distinct for i in range(distinct)}) is expected
