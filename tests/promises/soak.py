"""Many more seeded runs than the tests make: `python -m tests.promises.soak --help`."""

import logging
from concurrent.futures import ProcessPoolExecutor

import click

from tests.promises.autoscalers import Core, Sidecar
from tests.promises.run import seeded_run

CORE_EVERY = 4  # the other runs go through the v2 sidecar


def failure_of(seed):
    logging.disable(logging.CRITICAL)
    try:
        seeded_run(Sidecar if seed % CORE_EVERY else Core, seed)
    except AssertionError as error:
        return str(error)
    return None


@click.command()
@click.option("--runs", default=100_000, show_default=True)
@click.option("--first-seed", default=0, show_default=True)
@click.option("--jobs", type=int, help="Processes to use.  [default: one a core]")
def main(runs, first_seed, jobs):
    failed = 0
    with ProcessPoolExecutor(jobs) as pool:
        seeds = range(first_seed, first_seed + runs)
        for done, failure in enumerate(pool.map(failure_of, seeds, chunksize=100), start=1):
            if failure:
                failed += 1
                print(failure if failed == 1 else failure.splitlines()[0], flush=True)
            if done % 10_000 == 0:
                print(f"{done} runs", flush=True)
    print(f"{runs - failed} passed, {failed} failed")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
