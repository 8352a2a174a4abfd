"""What the sidecar knows and the API server does not, as it is published for `status`."""

from typing import Literal

import msgspec

Cause = Literal["no-group-fits", "at-maximum", "backing-off", "paused", "group-unusable"]


class Closure(msgspec.Struct, frozen=True):
    """Why a group takes no new workers now."""

    cause: Cause
    message: str
    until: float | None = None  # seconds since the epoch


class UnmetDemand(msgspec.Struct, frozen=True):
    """Requests of one shape that no worker, running or on its way, will hold."""

    resources: dict[str, float]
    count: int
    cause: Cause
    message: str
    groups: tuple[str, ...] = ()  # those whose workers are large enough


class Explanation(msgspec.Struct, frozen=True):
    cluster_uid: str
    unmet: tuple[UnmetDemand, ...] = ()
    closed: dict[str, Closure] = {}  # by group
    made_at: float | None = None  # to the minute, so that it is seldom written anew
