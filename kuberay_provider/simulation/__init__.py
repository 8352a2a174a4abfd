"""Replays a workload on a model of Ray and of pods, under Ray's sidecar or under ours.

scenario = load_scenario("cluster.yaml", "workload.csv", start_time=180)
ours = simulate(scenario.with_annotations({"optimize": "cost"}), "provider")
rays = simulate(scenario.with_idle_timeout(300), "ray")
"""

from kuberay_provider.simulation.results import Run
from kuberay_provider.simulation.run import SIDECARS, simulate
from kuberay_provider.simulation.scenario import Scenario, load_scenario

__all__ = ["SIDECARS", "Run", "Scenario", "load_scenario", "simulate"]
