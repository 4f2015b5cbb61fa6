"""A user's own prior: a mean and a precision in JSON, or the posterior in an earlier state."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamreg import limits
from streamreg.compiled import Floats
from streamreg.errors import SettingsError
from streamreg.model.model import Model
from streamreg.model.weights import named
from streamreg.settings import Prior
from streamreg.state.file import read_state

PriorSource = str | os.PathLike[str] | Mapping[str, Any]


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    mean: dict[str, float | list[float]]  # a list has one mean per target
    precision: float | dict[str, float] | list[list[float]]


def read_prior(source: PriorSource, targets: int) -> Prior:
    try:
        if isinstance(source, Mapping):
            names, mean, precision = _as_arrays(msgspec.convert(source, _Written))
        elif (path := Path(source)).is_dir() or zipfile.is_zipfile(path):
            names, mean, precision = _posterior(path)
        else:
            text = path.read_text(encoding="utf-8-sig")
            names, mean, precision = _as_arrays(msgspec.json.decode(text, type=_Written))
        if mean.shape != (len(names), targets) or precision.shape != (len(names), len(names)):
            raise ValueError("it needs a mean per feature and target, and a square precision")
        if not max(np.abs(mean).max(), np.abs(precision).max()) <= limits.MAGNITUDE:
            raise ValueError(f"its numbers must be within ±{limits.MAGNITUDE}")
        if not np.allclose(precision, precision.T, atol=0):
            raise ValueError("its precision is not symmetric")
        np.linalg.cholesky(precision)
    except (ValueError, msgspec.DecodeError) as error:
        raise SettingsError(f"--prior cannot be used: {error}") from None
    rows = (tuple(map(tuple, array.tolist())) for array in (mean, precision))
    return Prior(tuple(names), *rows)


def _as_arrays(written: _Written) -> tuple[list[str], Floats, Floats]:
    names, given = list(written.mean), written.precision
    mean = np.array([np.atleast_1d(value) for value in written.mean.values()], np.float64)
    if isinstance(given, list):
        return names, mean, np.array(given, np.float64)
    diagonal = given if isinstance(given, dict) else dict.fromkeys(names, given)
    if diagonal.keys() != written.mean.keys():
        raise ValueError("its mean and its precision name different features")
    return names, mean, np.diag([diagonal[name] for name in names])


def _posterior(path: Path) -> tuple[list[str], Floats, Floats]:
    read_state(path, store := dict[str, bytes]())
    model = Model.open(store)
    names, weights = named(model)
    if model.settings.key or weights.covariance is None:
        raise ValueError("the state must hold one model, of a kind that has a covariance")
    precision = np.linalg.inv(weights.covariance[0])
    return names, weights.mean.T, (precision + precision.T) / 2
