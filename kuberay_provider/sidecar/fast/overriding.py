"""Lets a subclass of Ray's scheduler override one step of it.

Ray's methods call each other as `ResourceDemandScheduler.step(...)`, which skips any override.
The subclass gets its own handles on the same code, in which that name means the subclass. Ray's
class and module are left as they are.
"""

import logging
from types import FunctionType
from typing import TypeVar

from ray.autoscaler.v2 import scheduler as ray_scheduler

Subclass = TypeVar("Subclass", bound=type)

_warnings_only = logging.getLogger(__name__)
_warnings_only.setLevel(logging.WARNING)  # at INFO, Ray writes a line a pass for each idle node


def overrides_take_effect(subclass: Subclass) -> Subclass:
    names = {**vars(ray_scheduler), "ResourceDemandScheduler": subclass, "logger": _warnings_only}
    for name, member in vars(ray_scheduler.ResourceDemandScheduler).items():
        is_static = isinstance(member, staticmethod)
        function = member.__func__ if is_static else member
        if name in vars(subclass) or not isinstance(function, FunctionType):
            continue
        own = FunctionType(
            function.__code__, names, name, function.__defaults__, function.__closure__
        )
        own.__kwdefaults__ = function.__kwdefaults__
        setattr(subclass, name, staticmethod(own) if is_static else own)
    return subclass
