"""Compares times with now, and so learns when the next decision is due."""

import math


class Timer:
    def __init__(self, now: float) -> None:
        self.now = now
        self.next_deadline = math.inf

    def passed(self, moment: float) -> bool:
        if self.now < moment < self.next_deadline:
            self.next_deadline = moment
        return self.now >= moment
