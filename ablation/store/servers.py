"""The servers that the environment names. Their addresses hold passwords, so no error here quotes one."""

import os

from ablation.errors import BadInput

DATABASE_VARIABLE = "ABLATION_DATABASE_URL"
TRACKING_VARIABLE = "MLFLOW_TRACKING_URI"


def database_server() -> str | None:
    if not (address := os.environ.get(DATABASE_VARIABLE, "").strip()):
        return None
    if address.partition("://")[0].partition("+")[0] not in ("postgresql", "postgres"):
        raise BadInput(f"{DATABASE_VARIABLE} must start with postgresql://")
    return _unambiguous(DATABASE_VARIABLE, address)


def tracking_server() -> str | None:
    """Not a folder or database, such as `mlflow.set_tracking_uri` leaves there to read some other store."""
    address = os.environ.get(TRACKING_VARIABLE, "").strip().rstrip("/")
    return _unambiguous(TRACKING_VARIABLE, address) if address.startswith(("http://", "https://")) else None


def _unambiguous(variable: str, address: str) -> str:
    """Part of such a password would be taken for the host, and so be looked up and shown."""
    credentials = address.partition("://")[2].rpartition("@")[0]
    if any(sign in "@/?#" or sign.isspace() for sign in credentials):
        raise BadInput(f"in the user and password of {variable}, percent-encode spaces and @ / ? #: @ is %40")
    return address
