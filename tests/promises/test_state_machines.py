"""Hypothesis interleaves the steps of `run.py`, and shrinks a failure to its shortest form."""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.promises.autoscalers import Core, Sidecar
from tests.promises.run import Run, seeded_run, steps_for


def machine_for(process):
    class Machine(RuleBasedStateMachine):
        run, broken = None, False

        @initialize(watching=st.booleans())
        def start(self, watching):
            self.run = Run(process, watching)

        def teardown(self):
            if self.run and not self.broken:
                self.run.check_convergence()

    def as_rule(name, choices):
        # An iteration follows most steps, or few runs would ever get as far as having workers.
        def take(self, then_iterate, arguments):
            self.broken = True
            getattr(self.run, name)(**arguments)
            if then_iterate:
                self.run.iterate()
            self.broken = False

        take.__name__ = name
        arguments = st.fixed_dictionaries({k: st.sampled_from(v) for k, v in choices.items()})
        return rule(then_iterate=st.sampled_from([True, True, False]), arguments=arguments)(take)

    for name, (_, choices) in steps_for(process).items():
        setattr(Machine, name, as_rule(name, choices))
    return Machine


@pytest.mark.parametrize(("process", "runs"), [(Core, 50), (Sidecar, 150)])
def test_promises_hold_in_runs_chosen_by_hypothesis(process, runs):
    chosen = settings(
        max_examples=runs,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine_for(process), settings=chosen)


@pytest.mark.parametrize(
    ("process", "seeds"),
    [(Core, range(500)), (Sidecar, range(600)), (Sidecar, range(600, 1200))],
    ids=["core", "sidecar-1", "sidecar-2"],
)
def test_promises_hold_in_seeded_runs(process, seeds):
    for seed in seeds:
        seeded_run(process, seed)
