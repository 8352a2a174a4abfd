# The cluster of `kuberay-provider simulate --example`.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: example
  annotations:
    kuberay-provider/optimize: balanced
    kuberay-provider/price.gpu: "2.5"
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        containers:
          - name: ray
            image: rayproject/ray:2.61.0
  workerGroupSpecs:
    - groupName: gpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 16
      template:
        spec:
          containers:
            - name: ray
              image: rayproject/ray:2.61.0
              resources:
                limits:
                  cpu: "8"
                  memory: 32Gi
                  nvidia.com/gpu: "1"
