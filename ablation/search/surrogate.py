"""A Gaussian process over encoded configs, around a straight line in log size."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from threadpoolctl import ThreadpoolController

Array = NDArray[np.float64]

_GROWTH_BEFORE_REFIT = 1.2
_PRIOR_LENGTH = 1.0
_PRIOR_NOISE = 0.03
_PRIOR_DEVIATION = 1.0  # of each hyperparameter's logarithm


class Surrogate:
    """The first feature is the size. All are scaled to about [0, 1]."""

    def __init__(self, features: int) -> None:
        shape = kernels.Matern(np.full(features, _PRIOR_LENGTH), nu=2.5)
        self._kernel = kernels.ConstantKernel() * shape + kernels.WhiteKernel(_PRIOR_NOISE)
        self._prior, self._fitted_to = self._kernel.theta, 0

    # The cores are training, and threads that wait for one would only spin.
    @ThreadpoolController().wrap(limits=1, user_api="blas")
    def predict(
        self, x: Array, y: Array, spreads: Array, pending: Array, wanted: Array
    ) -> tuple[Array, Array]:
        """Means and standard deviations at `wanted`. Results are yet to come from the points `pending`."""
        centre = x[:, 0].mean()
        # A little ridge, since the sizes may be all alike.
        slope = (x[:, 0] - centre) @ y / (np.square(x[:, 0] - centre).sum() + 1e-2)
        residuals = y - y.mean() - slope * (x[:, 0] - centre)
        scale = residuals.std() or 1.0
        targets, noise = residuals / scale, np.square(spreads / scale) + 1e-8
        if len(x) >= _GROWTH_BEFORE_REFIT * self._fitted_to:
            with warnings.catch_warnings(action="ignore"):  # of a length at its bound
                fitted = GaussianProcessRegressor(self._kernel, alpha=noise, optimizer=self._most_probable)
                self._kernel, self._fitted_to = fitted.fit(x, targets).kernel_, len(x)
        model = self._given(x, targets, noise)
        if len(pending):
            # Believing its own mean there moves no mean, and takes away the doubt.
            believed = np.append(targets, model.predict(pending))
            model = self._given(np.vstack([x, pending]), believed, np.pad(noise, (0, len(pending))))
        mean, deviation = model.predict(wanted, return_std=True)
        return y.mean() + slope * (wanted[:, 0] - centre) + scale * mean, scale * deviation

    def _given(self, x: Array, targets: Array, noise: Array) -> Any:
        return GaussianProcessRegressor(self._kernel, alpha=noise, optimizer=None).fit(x, targets)

    def _most_probable(
        self, surprise: Callable[[Array], tuple[float, Array]], start: Array, bounds: Array
    ) -> tuple[Array, float]:
        """The likelihood alone would overfit a study's first dozen trials."""

        def with_prior(theta: Array) -> tuple[float, Array]:
            (value, gradient), away = surprise(theta), (theta - self._prior) / _PRIOR_DEVIATION
            return value + away @ away / 2, gradient + away / _PRIOR_DEVIATION

        found = optimize.minimize(with_prior, start, jac=True, bounds=bounds, options={"ftol": 1e-4})
        return found.x, found.fun
