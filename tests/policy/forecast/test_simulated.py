"""What `optimize` promises, on short simulated workloads."""

import statistics
from dataclasses import replace

import pytest

from benchmarks.generated import (
    about,
    batches,
    cluster,
    exponential,
    scenario,
    stream,
    task,
    worker_group,
)
from benchmarks.random_clusters import random_scenario
from kuberay_provider.model.ray_state import shape_of
from kuberay_provider.simulation import Scenario, simulate
from kuberay_provider.simulation.workload import CapacityChange, Workload

PRICES = {"spot": 0.3, "on-demand": 1.0}


def run(case, mode="balanced"):
    result = simulate(case.with_annotations({"optimize": mode}), "provider")
    assert result.unfinished_tasks == 0
    assert case.capacity or result.lost_tasks == 0
    return result


def is_within_the_aim(ours, plain):
    return ours.mean_wait_s <= 1.1 * plain.mean_wait_s + 1


def pods_at(result, at, group="gpu"):
    return sum(pod.group == group and pod.start <= at < pod.end for pod in result.lifetimes)


def waits_from(result, start, end=float("inf")):
    return [wait.seconds for wait in result.waits if start <= wait.start < end]


def test_bursts_that_the_warm_worker_finishes_in_time_get_no_workers():
    tasks = [task(35 * burst, 0.5) for burst in range(3) for _ in range(10)]
    case = scenario(tasks, 15, least=1, most=8, idle_timeout=15)
    ours, plain = run(case), run(case, "off")
    assert ours.cost < 0.4 * plain.cost
    assert is_within_the_aim(ours, plain)
    assert pods_at(ours, 12) <= 2 < pods_at(plain, 12), (
        "those launched before any task had finished are cancelled"
    )


def test_a_trickle_of_spread_tasks_does_not_keep_every_worker():
    tasks = [task(0, 25)] * 6 + [task(45 + 1.2 * n, 0.5, spread=True) for n in range(150)]
    case = scenario(tasks, 15, least=1, most=6, idle_timeout=15)
    ours, plain = run(case), run(case, "off")
    assert pods_at(plain, 150) >= 5
    assert pods_at(ours, 150) == 1
    assert ours.cost < 0.5 * plain.cost
    assert is_within_the_aim(ours, plain)


def test_workers_that_are_never_idle_are_drained_and_lose_no_task():
    # Each of eight workers always has one of its eight places in use.
    tasks = [task(0, 20, 1 / 8)] * 64 + [task(30 + n, 9, 1 / 8, spread=True) for n in range(300)]
    case = scenario(tasks, 15, most=8, idle_timeout=15)
    assert pods_at(run(case, "off"), 300) == 8
    assert pods_at(run(case), 300) <= 3


def test_a_large_backlog_still_gets_every_worker():
    tasks = [task(0, 2), *[task(20, 2)] * 400]
    case = scenario(tasks, 30, least=1, most=10)
    assert run(case).mean_wait_s <= 1.02 * run(case, "off").mean_wait_s


def test_long_tasks_behind_short_ones_of_the_same_shape_wait_only_a_little_longer():
    tasks = [task(n, 0.5) for n in range(20)] + [task(30, 900)] * 6
    case = scenario(tasks, 60, least=1)
    assert max(waits_from(run(case), 30)) <= max(waits_from(run(case, "off"), 30)) + 15


def test_a_worker_stays_warm_between_tasks_that_outlast_the_idle_timeout():
    case = scenario([task(70 * n, 10) for n in range(25)], 180, idle_timeout=30)
    assert max(waits_from(run(case), 800)) == 0
    assert max(waits_from(run(case, "off"), 800)) >= 180


def test_workers_start_ahead_of_a_rise_that_recurs_and_leave_between():
    tasks = [task(1200 * burst, 30) for burst in range(4) for _ in range(8)]
    ours = run(scenario(tasks, 60))
    assert min(waits_from(ours, 0, 1)) >= 60
    assert statistics.fmean(waits_from(ours, 3600)) < 20
    assert pods_at(ours, 3600 - 300) == 0


def test_the_pool_empties_soon_after_the_work_ends():
    ours = run(scenario(stream(600, 0.5, exponential(4)), 60))
    assert max(pod.end for pod in ours.lifetimes) < 600 + 15 * 60


def test_a_steady_load_does_not_make_it_flap():
    ours = run(scenario([task(4 * n, 10) for n in range(400)], 30))
    assert not [pod for pod in ours.lifetimes if pod.start > 400]
    assert max(waits_from(ours, 400)) == 0


def test_work_moves_back_to_the_cheaper_group_and_the_replacement_comes_first():
    capacity = [CapacityChange(0, "spot", 0), CapacityChange(200, "spot", 8)]
    case = scenario([task(4 * n, 10) for n in range(300)], 30, prices=PRICES, capacity=capacity)
    ours = run(case.with_annotations({"schedule-timeout": "30s", "retry-after": "5m"}))
    left_at = min(pod.start for pod in ours.lifetimes if pod.group == "on-demand")
    back_at = min(pod.start for pod in ours.lifetimes if pod.group == "spot")
    assert left_at + 300 - 5 <= back_at <= left_at + 300 + 60
    assert pods_at(ours, back_at + 29, "on-demand") >= 3
    assert pods_at(ours, back_at + 120, "on-demand") == 0
    assert max(waits_from(ours, back_at)) < 10
    assert ours.lost_tasks == 0


def test_cost_is_cheaper_than_balanced_and_latency_waits_less():
    case = scenario(batches(8, exponential(120), 30, about(4)), 45)
    cost, balanced, latency = (run(case, mode) for mode in ("cost", "balanced", "latency"))
    assert cost.cost < 0.8 * balanced.cost
    assert cost.mean_wait_s > balanced.mean_wait_s > latency.mean_wait_s


def test_after_a_load_that_has_never_come_back_workers_leave_about_as_under_rays_rules():
    case = scenario([task(0, 10)] * 100, 120, most=8)
    assert run(case).cost <= 1.15 * run(case, "off").cost


def test_an_empty_pool_launches_few_workers_for_tasks_that_are_known_to_be_short():
    ours = run(scenario([task(0, 1), *[task(1500, 1)] * 20], 120))
    assert 1 <= pods_at(ours, 1600) <= 3


def test_a_steady_load_that_meets_an_empty_pool_costs_no_more_than_under_rays_rules():
    case = scenario(stream(1800, 1.4, exponential(11)), 180)
    ours, plain = run(case), run(case, "off")
    assert ours.cost <= plain.cost
    assert is_within_the_aim(ours, plain)


@pytest.mark.parametrize("gap", [20, 28, 35, 42])
def test_bursts_on_a_pool_that_may_shrink_to_nothing_stay_within_the_aim(gap):
    tasks = [task(gap * burst, 0.5) for burst in range(3) for _ in range(10)]
    case = scenario(tasks, 15, most=8, idle_timeout=15)
    case.document["spec"]["workerGroupSpecs"][0]["replicas"] = 1
    assert is_within_the_aim(run(case), simulate(case, "ray"))


def test_workers_that_ray_would_keep_for_the_next_stage_are_kept():
    # The gaps are longer than a start, so only the replay of Ray can ask for these workers.
    case = scenario(batches(8, about(200), 8, about(60)), 30, idle_timeout=300)
    assert is_within_the_aim(run(case), run(case, "off"))


def test_waiting_less_than_under_rays_rules_is_spent_on_a_lower_bill():
    case = scenario(stream(7200, 0.07, exponential(28)), 180)
    ours, plain = run(case), run(case, "off")
    assert ours.cost < 0.8 * plain.cost
    assert is_within_the_aim(ours, plain)


def test_a_worker_with_a_long_task_is_not_drained_for_the_short_ones_around_it():
    short = [task(10 * n, 20, 1 / 16, spread=True) for n in range(90)]
    long = [task(100 + n, 7200, 1 / 16, spread=True) for n in range(6)]
    first, burst = [task(0, 20, 1 / 16)] * 32, [task(1000, 20, 1 / 16)] * 100
    case = scenario([*first, *short, *long, *burst], 60, most=2)
    assert max(waits_from(run(case), 1000)) <= max(waits_from(run(case, "off"), 1000))


def test_no_worker_is_launched_in_a_cheaper_group_that_the_work_does_not_fit():
    groups = [
        worker_group(name, 0, 8, {"memory": gib})
        for name, gib in (("cheap", "16Gi"), ("dear", "64Gi"))
    ]
    shape = shape_of({"CPU": 1, "memory": 40 * 2**30})
    tasks = [each._replace(shape=shape) for each in stream(1500, 0.1, exponential(20))]
    case = Scenario(cluster(groups, {"cheap": 0.3, "dear": 1}), Workload("large", tasks), (), 60)
    ours, plain = run(case), run(case, "off")
    assert ours.hours_by_group["cheap"] == 0
    assert ours.cost <= plain.cost


def test_hours_without_a_machine_do_not_become_the_start_time():
    capacity = [CapacityChange(0, "gpu", 0), CapacityChange(7200, "gpu", 32)]
    tasks = [task(0, 5), *[task(9000, 5)] * 300]
    case = scenario(tasks, 30, capacity=capacity)
    ours, plain = run(case), run(case, "off")
    assert max(waits_from(ours, 9000)) <= 1.3 * max(waits_from(plain, 9000))
    assert ours.passes < 2 * plain.passes, "waiting for a machine takes no passes"


def test_unschedulable_pods_do_not_count_as_arriving_so_no_good_pod_is_cancelled():
    tasks = [task(0, 5), *[task(200, 5)] * 1500]
    case = scenario(tasks, 120, prices=PRICES, most=14, capacity=[CapacityChange(0, "spot", 1)])
    lives = [pod.end - pod.start for pod in run(case).lifetimes if pod.group == "on-demand"]
    assert len(lives) == 14
    assert min(lives) > 120


@pytest.mark.parametrize(
    "tasks",
    [batches(15, about(50), 20, about(5)), batches(10, exponential(600), 60, exponential(8))],
    ids=["quick-stages", "random-batches"],
)
def test_start_times_that_vary_cost_neither_the_saving_nor_the_aim(tasks):
    case = replace(scenario(tasks, 84), start_spread=72)
    ours, plain = run(case), simulate(case, "ray")
    assert ours.cost <= plain.cost
    assert is_within_the_aim(ours, plain)


def test_random_clusters_cost_less_on_the_whole_and_stay_within_the_aim():
    # The quickest seeds to run. `python -m benchmarks.savings --random 60` runs unseen ones.
    runs = [(run(case), simulate(case, "ray")) for case in map(random_scenario, range(1, 5))]
    assert statistics.geometric_mean(ours.cost / rays.cost for ours, rays in runs) < 0.9
    assert all(is_within_the_aim(*each) and each[0].cost < 1.1 * each[1].cost for each in runs)


def test_a_worker_with_more_gpus_and_the_same_cpus_counts_for_its_gpus():
    groups = [
        worker_group(name, 0, most, {"nvidia.com/gpu": gpus})
        for name, most, gpus in (("small", 8, 1), ("large", 2, 4))
    ]
    tasks = [task(1200 * burst, 100) for burst in range(4) for _ in range(8)]
    case = Scenario(cluster(groups, {"small": 1, "large": 3}), Workload("rises", tasks), (), 60)
    ours = run(case)
    assert (pods_at(ours, 3599, "small"), pods_at(ours, 3599, "large")) == (0, 2)


def test_no_large_worker_is_kept_warm_for_small_tasks_that_may_run_for_hours():
    groups = [
        worker_group(name, 0, 8, {"nvidia.com/gpu": gpus})
        for name, gpus in (("small", 1), ("large", 8))
    ]
    tasks = [*(task(1000 * n, 300) for n in range(3)), task(3000, 600, 8), task(3860, 20_000)]
    case = Scenario(cluster(groups, {"small": 1, "large": 8}), Workload("jobs", tasks), (), 180)
    assert run(case).cost <= 1.05 * run(case, "off").cost


def test_a_gpu_worker_that_a_dataset_does_not_use_is_not_kept_for_the_cpu_tasks_that_ran_there():
    pool = task(0, 300)._replace(shape=shape_of({"CPU": 1, "GPU": 1}), kind="actor", dataset="d")
    # They come just after the second worker has joined, and some of them land on it.
    decoding = [task(36, 4)._replace(shape=shape_of({"CPU": 1}))] * 10
    groups = [worker_group("cpu", 1, 1, {}), worker_group("gpu", 0, 3, {"nvidia.com/gpu": 1})]
    ours = run(Scenario(cluster(groups, {}), Workload("data", [pool, *decoding]), (), 15))
    _, tried = (pod for pod in ours.lifetimes if pod.group == "gpu")
    assert tried.claims and tried.end - tried.start < 15 + 8 + 15


def test_the_aim_counts_the_workers_that_spread_tasks_keep_under_rays_rules():
    case = random_scenario(1004)  # Two waves, with a trickle between them.
    assert all(each.spread for each in case.workload.tasks)
    assert is_within_the_aim(run(case), simulate(case, "ray"))


def test_warm_workers_beyond_rays_are_paid_for_out_of_savings():
    case = random_scenario(27)  # Heavy bursts, and a start of five times the idle timeout.
    assert run(case).cost <= 1.1 * simulate(case, "ray").cost
