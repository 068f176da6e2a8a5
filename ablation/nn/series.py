"""The polynomials that an activation network starts as."""

from ablation.spec.settings import Bound, Init

# The constant, then the coefficients of t, t^3, ... t^9: the other even terms vanish.
_IN_U = {
    "taylor_sigmoid": (1 / 2, (1 / 4, -1 / 48, 1 / 480, -17 / 80640, 31 / 1451520)),
    "taylor_tanh": (0.0, (1.0, -1 / 3, 2 / 15, -17 / 315, 62 / 2835)),
    "identity": (0.0, (1.0, 0.0, 0.0, 0.0, 0.0)),
}
# The same functions of u = atanh(t).
_IN_TANH_U = {
    "taylor_sigmoid": (1 / 2, (1 / 4, 1 / 16, 1 / 32, 5 / 256, 7 / 512)),
    "taylor_tanh": (0.0, (1.0, 0.0, 0.0, 0.0, 0.0)),
    "identity": (0.0, (1.0, 1 / 3, 1 / 5, 1 / 7, 1 / 9)),
}


def series(init: Init, bound: Bound, order: int) -> list[float]:
    """Coefficients of t^0 .. t^order whose sum agrees with the named function of u to that order."""
    constant, odd = (_IN_TANH_U if bound == "tanh" else _IN_U)[init]
    return [constant, *(odd[power // 2] if power % 2 else 0.0 for power in range(1, order + 1))]
