"""The pipeline's model as a scikit-learn estimator."""

import warnings
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from installcast.metrics import sigmoid
from installcast.notebook import fitted as stored
from installcast.notebook import inspection
from installcast.notebook.fitted import Estimator, Fitted
from installcast.notebook.fitting import PIPELINE_ONLY, fit, settings_for
from installcast.notebook.frames import Frame, FrameError, rows_to_score
from installcast.schema.packages import naming_missing_packages
from installcast.schema.values import read_label


class ResponseModel(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A click or install model: a logistic regression with crosses and factors, which tunes itself.

    It takes pandas and Polars frames of raw columns: text, ids, numbers, lists and empty cells.

    >>> model = ResponseModel(features={"demand": ["app"], "user": ["device", "os"]})
    >>> model.fit(frame, frame["clicked"]).predict_proba(frame)[:, 1]

    Parameters
    ----------
    features : dict, optional
        The settings' section of that name: columns under `demand`, `supply`, `user`, `context`, `pair` or `other`,
        and those that are quantities under `numeric` too. By default every column is under `other`, and is numeric
        if it holds fractions.
    time : str, optional
        The column with each row's time. It makes tuning use later rows, and gives recency and `hour_of_day`.
    user : str or list of str, optional
        The column that names the user, whose history is then learnt from.
    task : {"ctr", "cvr"}
        Whether rows are impressions or clicks. The ranker serves a saved model as that.
    training, crosses : dict, optional
        The settings' sections of those names. Crosses are discovered only by the `methods` that are named.
    """

    _fitted: Fitted

    def __init__(
        self,
        features: dict[str, Any] | None = None,
        *,
        time: str | None = None,
        user: str | list[str] | None = None,
        task: Literal["ctr", "cvr"] = "ctr",
        training: dict[str, Any] | None = None,
        crosses: dict[str, Any] | None = None,
    ) -> None:
        self.features = features
        self.time = time
        self.user = user
        self.task = task
        self.training = training
        self.crosses = crosses

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the terms on held-out rows, and then fit them on all rows. `y` has two values, such as 0 and 1."""
        frame = Frame.of(X) or _array_frame(X, None)
        classes, positive = _labels(y)
        weights = _weights(sample_weight, len(positive))
        check_consistent_length(np.empty(frame.rows), positive)
        # The settings refuse a field that is the outcome's own column, which a column of another frame is not.
        name = getattr(y, "name", None)
        label = name if isinstance(name, str) and name else "(label)" if frame.has("label") else "label"
        with naming_missing_packages():
            fitted = fit(frame, positive, weights, settings_for(frame, self.get_params(), label))
        return self._hold(fitted, classes, list(frame.columns), Frame.of(X) is not None)

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The log odds of `classes_[1]`."""
        rows, _ = self._rows(X)
        return self._fitted.model.as_served().margins(rows)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`. Columns of `X` that the model does not read are ignored."""
        margins = self.decision_function(X)
        return np.column_stack([sigmoid(-margins), sigmoid(margins)])

    def predict(self, X: Any) -> NDArray[Any]:
        """The likelier class. Clicks are rare, so `predict_proba` is nearly always what is wanted."""
        likelier = (self.decision_function(X) > 0).astype(np.intp)
        return np.asarray(self.classes_[likelier])

    def explain(self, X: Any, by: Literal["group", "term"] = "group") -> pd.DataFrame:
        """Each row's `probability`, the `average` ad's, and the factor by which each group or term moves its odds."""
        if by not in ("group", "term"):
            raise FrameError(f"by: give 'group' or 'term', not {by!r}")
        rows, index = self._rows(X)
        explained = inspection.explanations_frame(self._fitted.model.as_served(), rows, by == "term")
        return explained if index is None else explained.set_axis(index)

    @property
    def weights_(self) -> pd.DataFrame:
        """What each value of each field and cross adds to the log odds."""
        check_is_fitted(self)
        return inspection.weights_frame(self._fitted.model)

    @property
    def crosses_(self) -> pd.DataFrame:
        """Each cross, with the standard deviation of what it adds to the log odds and its strongest combination."""
        check_is_fitted(self)
        return inspection.crosses_frame(self._fitted)

    def save(self, folder: str | Path) -> None:
        """Write JSON and arrays, with the settings that `installcast serve FOLDER/installcast.yaml` needs."""
        check_is_fitted(self)
        estimator = Estimator(
            params=self.get_params(),
            classes=self.classes_.tolist(),
            columns=self._columns,
            named=hasattr(self, "feature_names_in_"),
            settings=stored.saved_sections(self._fitted.settings),
            summary=self._fitted.summary,
        )
        stored.save(self._fitted, estimator, Path(folder))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read what `save` wrote. No code is read, so the folder need not be trusted."""
        fitted, saved = stored.load(Path(folder))
        return cls(**saved.params)._hold(fitted, np.array(saved.classes), saved.columns, saved.named)

    @classmethod
    def _of_release(cls, fitted: Fitted) -> Self:
        settings = fitted.settings
        model = cls(
            settings.features.model_dump(exclude_unset=True),
            time=next(iter(settings.main_log.headers("time")), None),
            user=settings.main_log.columns.get("user"),
            task="cvr" if fitted.task == "cvr" else "ctr",
            training=settings.training.model_dump(exclude_unset=True, exclude=PIPELINE_ONLY),
        )
        return model._hold(fitted, np.arange(2), list(settings.features.sides), named=True)

    def _hold(self, fitted: Fitted, classes: NDArray[Any], columns: list[str], named: bool) -> Self:
        self._fitted, self._columns = fitted, columns
        self.classes_, self.n_features_in_ = classes, len(columns)
        self.feature_names_in_ = np.array(columns, object)
        if not named:
            del self.feature_names_in_
        return self

    def _rows(self, X: Any) -> tuple[pa.Table, pd.Index | None]:
        check_is_fitted(self)
        frame = Frame.of(X) if hasattr(self, "feature_names_in_") else None
        frame = frame or _array_frame(X, self._columns)
        return rows_to_score(frame, self._fitted.settings, self._fitted.model.as_served().fields), frame.index

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _repr_html_inner(self) -> str:
        fitted = getattr(self, "_fitted", None)
        return inspection.summary_html(fitted) if fitted else str(super()._repr_html_inner())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_inner()}


def _array_frame(X: Any, names: list[str] | None) -> Frame:
    """An array's columns go by position, as x0, x1 and so on."""
    array = check_array(X, dtype=None, ensure_all_finite=False, estimator="ResponseModel", input_name="X")
    names = names or [f"x{position}" for position in range(array.shape[1])]
    if (width := array.shape[1]) != len(names):
        raise FrameError(f"X has {width} features, but ResponseModel is expecting {len(names)} features as input")
    return Frame(dict(zip(names, np.ascontiguousarray(array.T), strict=True)), len(array))


def _labels(y: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The two classes, and whether each row is of the second."""
    if y is None:
        raise FrameError("ResponseModel requires y to be passed, but the target y is None")
    labels = column_or_1d(y, warn=True)
    if (empty := pd.isna(labels)).any():
        raise FrameError(f"y contains NaN or an empty label, first in row {empty.argmax()}; drop those rows")
    if labels.dtype == object and not all(isinstance(label, str) for label in pd.unique(labels)):
        labels = np.array(labels.tolist())  # as a nullable column of pandas gives
    if (kind := type_of_target(labels, input_name="y", raise_unknown=True)) != "binary":
        cause = f"y is {kind}, with {len(np.unique(labels)):,} values"
        raise FrameError(f"Only binary classification is supported. {cause}; give each row one of two, such as 0 or 1")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise FrameError(f"y has {'one class' if len(classes) else 'no rows'}, and a model needs both outcomes")
    if isinstance(classes[1], str) and not read_label(classes[1]) and codes.mean() > 0.5:
        cause = f"{str(classes[1])!r} sorts last, so it is the outcome that is explained and served"
        warnings.warn(f"{cause}; if that should be {str(classes[0])!r}, give y as true and false", stacklevel=3)
    return classes, codes == 1


def _weights(sample_weight: Any, rows: int) -> NDArray[np.float64]:
    weights = np.ones(rows) if sample_weight is None else check_array(sample_weight, ensure_2d=False, dtype=np.float64)
    if weights.shape != (rows,):
        raise FrameError(f"sample_weight has the shape {weights.shape}, where there are {rows:,} labels")
    if weights.min() < 0 or not weights.any():
        raise FrameError("sample_weight must have no negative weight, and at least one that is non-zero")
    return np.asarray(weights)
