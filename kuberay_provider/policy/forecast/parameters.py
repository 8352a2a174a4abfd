"""Every number that `optimize` was tuned on. Times are in start times, unless they end in `_s`."""

from typing import NamedTuple

# How much each value of `optimize` minds waiting. It multiplies the weight and divides the aim.
MODES = {"cost": 0.25, "balanced": 1.0, "latency": 3.0}


class Parameters(NamedTuple):
    aim_share: float = 0.1  # The allowance is this share of the waiting under Ray's sidecar,
    aim_s: float = 1.0  # and this much for each task.
    most_bill: float = 1.05  # of Ray's, beyond which no warm worker is kept to save waiting
    weight: float = 1.4  # of one allowance of waiting, in Ray's bills, before the budget lowers it
    least_left: float = 0.35  # allowances added to the budget, so that no weight is endless
    backlog_weight: float = 1.5  # how much more work weighs that already waits
    use_worth: float = 1.6  # of a second in which a warm worker runs work that would have waited
    arrivals: float = 0.5  # the share of the recent arrivals that is expected to go on
    window: float = 0.1  # over which arrivals are counted
    paid_off: float = 4.0  # how much longer a worker stays if keeping it has been paying off
    caution: float = 3.0  # the stay of a worker of Ray's, when one burst would take the budget
    longest_stay: float = 12.0  # of any other
    gain_to_launch: float = 3.0  # what keeping it must have gained, to launch it before work waits
    gain_memory: float = 15.0
    memory: float = 500.0  # of the budget, the bills and the peaks
    shortest_gap: float = 0.5  # between two rises
    shortest_period: float = 2.0  # Shorter ones come about by chance.
    evenness: float = 0.03  # the share by which two periods of a pattern may differ
    jitter_s: float = 2.0  # in when a rise is seen
    daily_jitter_s: float = 900.0
    moment: float = 0.1  # the shortest time that a worker is kept, and a launch's margin
    rounds: float = 2.5  # Tasks are not spread if a worker idles while this many a worker start.
    # Quantiles of the start time, for equal parts of Ray's pods.
    rays_starts: tuple[float, ...] = (0.1, 0.35, 0.6, 0.85)
    rays_delay_s: float = 6.5  # Ray's sidecar is this late to launch and to remove, together.
    step: float = 0.15  # of the replays
    residue: float = 0.4  # of a task: less work than this is none
    level_spacing: float = 1.04  # so that 10,000 workers take 200 levels


TUNED = Parameters()
