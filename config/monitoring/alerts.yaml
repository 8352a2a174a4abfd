# For a Prometheus without the operator, the contents of `spec` are a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kuberay-provider
spec:
  groups:
    - name: kuberay-provider
      rules:
        - alert: RayAutoscalerDown
          expr: max by (namespace, ray_io_cluster) (up{job="kuberay-provider"}) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.ray_io_cluster }}: the sidecar does not answer. Read the autoscaler container's log."
        - alert: RayAutoscalerStalled
          expr: time() - max by (namespace, ray_io_cluster) (kuberay_provider_last_pass_timestamp_seconds) > 180
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.ray_io_cluster }}: no good pass for 5 minutes. Read the autoscaler container's log."
        - alert: RayAutoscalerPatchesFailing
          expr: sum by (namespace, ray_io_cluster) (increase(kuberay_provider_patches_total{result="failed"}[5m])) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.ray_io_cluster }}: scale patches keep failing. Run kuberay-provider doctor."
        - alert: RayAutoscalerWritesReverted
          expr: sum by (namespace, ray_io_cluster) (increase(kuberay_provider_reverted_writes_total[30m])) > 2
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.ray_io_cluster }}: another writer keeps undoing our patches. Run kuberay-provider doctor."
        - alert: RayDemandUnmet
          expr: max by (namespace, ray_io_cluster) (kuberay_provider_unmet_demand_age_seconds) > 1800
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.ray_io_cluster }}: demand has waited for 30 minutes. Run kuberay-provider status."
        - alert: RayWorkersCannotStart
          expr: sum by (namespace, ray_io_cluster, group, reason) (kuberay_provider_waiting_pods{reason=~"never-created|unschedulable|pull-failing|crash-looping"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.ray_io_cluster }}: pods of {{ $labels.group }} are {{ $labels.reason }}. Run kuberay-provider status."
        - alert: RayGroupBackingOff
          # A group is tried again between back-offs, so look over a window.
          expr: max by (namespace, ray_io_cluster, group) (max_over_time(kuberay_provider_back_off_seconds[15m])) > 0
          for: 1h
          labels: {severity: info}
          annotations:
            summary: "{{ $labels.ray_io_cluster }}: {{ $labels.group }} has had no capacity for an hour. Run kuberay-provider status."
