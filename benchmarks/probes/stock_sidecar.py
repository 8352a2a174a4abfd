"""What `ray kuberay-autoscaler` runs."""

from ray.autoscaler._private.kuberay.run_autoscaler import run_kuberay_autoscaler

from benchmarks.probes import arguments, give_ray_its_token

if __name__ == "__main__":
    given = arguments()
    give_ray_its_token()
    run_kuberay_autoscaler(given["cluster"], given["namespace"], given["gcs_address"])
