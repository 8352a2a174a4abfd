# Scrapes the autoscaler sidecar of every Ray head pod.
#
# KubeRay lets that container declare no port, so the target is the pod's IP and Ray's autoscaler
# port, 44217. If another monitor scrapes that port already, keep only one of the two.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kuberay-provider
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      ray.io/node-type: head
  podMetricsEndpoints:
    - path: /metrics
      # When Ray's token authentication is on:
      # authorization:
      #   credentials: {name: my-ray-token-secret, key: auth_token}
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: autoscaler
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: ([0-9.]+)
          replacement: $1:44217
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: (.*:.*)
          replacement: "[$1]:44217"
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_label_ray_io_cluster]
          targetLabel: ray_io_cluster
        - replacement: kuberay-provider
          targetLabel: job
