"""What a user of scikit-learn would run on a table: a linear pipeline, and gradient boosting."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from benchmarks.real_tables import RealTable

#: Gradient boosting splits on at most this many categories by itself.
_NATIVE_CATEGORIES = 255


def classifies(y: pd.Series) -> bool:
    """As driftsync decides it: labels, or a few whole numbers."""
    return not pd.api.types.is_numeric_dtype(y) or (y.nunique() <= 20 and (y % 1 == 0).all())


def score(y: pd.Series, output: np.ndarray, classes: Any) -> float:
    """R², or AUC. With more than two classes, the AUCs of each against the rest, by their sizes."""
    if classes is None:
        return float(r2_score(y, output))
    present = [(y == label, p) for label, p in zip(classes, output.T, strict=True)]
    pairs = [(roc_auc_score(is_it, p), is_it.sum()) for is_it, p in present if is_it.any()]
    return float(np.average([auc for auc, _ in pairs], weights=[rows for _, rows in pairs]))


def peer_scores(table: RealTable, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    X, X_test = (_typed(table, rows.drop(columns="y")) for rows in (train, test))
    is_classes = classifies(train["y"])
    scores = {}
    for name, make in ("linear", _linear), ("boosting", _boosting):
        with warnings.catch_warnings(action="ignore"):  # of rare classes and empty columns
            model = make(X, table.text, is_classes).fit(X, train["y"])
            output = model.predict_proba(X_test) if is_classes else model.predict(X_test)
        scores[name] = score(test["y"], output, model.classes_ if is_classes else None)
    return scores


def _typed(table: RealTable, X: pd.DataFrame) -> pd.DataFrame:
    """Dates as their parts, and every other column as numbers or as text."""
    for name in table.dates:
        time = pd.to_datetime(X.pop(name), utc=True).dt
        X[f"{name} year"] = time.year + time.day_of_year / 366
        X[f"{name} day"] = time.day_of_year
        for part in "month", "day_of_week", "hour":
            X[f"{name} {part}"] = getattr(time, part).astype(str)
    labels = [*X.select_dtypes(exclude="number"), *table.ids]
    return X.assign(**{name: X[name].astype(object).fillna("").astype(str) for name in labels})


def _columns(X: pd.DataFrame, text: Sequence[str]) -> tuple[list[str], list[str]]:
    numbers = list(X.select_dtypes("number"))
    return numbers, [name for name in X if name not in numbers and name not in text]


def _words() -> TfidfVectorizer:
    return TfidfVectorizer(min_df=2, sublinear_tf=True)


def _linear(X: pd.DataFrame, text: Sequence[str], is_classes: bool) -> Any:
    """The penalty is chosen on a fifth of the training rows."""
    numbers, categories = _columns(X, text)
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), categories),
        *((_words(), name) for name in text),
    )
    split = ShuffleSplit(1, test_size=0.2, random_state=0)
    if is_classes:
        grid = {"C": [0.01, 0.1, 1, 10]}
        search = GridSearchCV(LogisticRegression(max_iter=300), grid, scoring=_auc, cv=split)
    else:
        search = GridSearchCV(Ridge(), {"alpha": [0.1, 1, 10, 100]}, cv=split)
    return make_pipeline(encode, search)


def _auc(model: Any, X: Any, y: pd.Series) -> float:
    return score(y, model.predict_proba(X), model.classes_)


def _boosting(X: pd.DataFrame, text: Sequence[str], is_classes: bool) -> Any:
    numbers, categories = _columns(X, text)
    few = [name for name in categories if X[name].nunique() <= _NATIVE_CATEGORIES]
    many = [name for name in categories if name not in few]
    encode = make_column_transformer(
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan), few),
        ("passthrough", numbers),
        (TargetEncoder(target_type="auto" if is_classes else "continuous"), many),
        *((make_pipeline(_words(), TruncatedSVD(100, random_state=0)), name) for name in text),
    )
    kind = HistGradientBoostingClassifier if is_classes else HistGradientBoostingRegressor
    return make_pipeline(encode, kind(categorical_features=range(len(few)) or None, random_state=0))
