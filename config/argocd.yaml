# Merge this into the Argo CD Application that holds a RayCluster, to leave `replicas` and
# `workersToDelete` to the autoscaler. A RayJob or RayService needs none of it: the autoscaler
# writes to the RayCluster that KubeRay makes, which is not in Git.
spec:
  ignoreDifferences:
  - group: ray.io
    kind: RayCluster
    jqPathExpressions:
    - .spec.workerGroupSpecs[]?.replicas
    - .spec.workerGroupSpecs[]?.scaleStrategy
  syncPolicy:
    syncOptions:
    # Keeps a sync from writing Git's `replicas` back. With it, Argo CD may also hold back other
    # edits to workerGroupSpecs (https://github.com/argoproj/argo-cd/issues/17694). If an edit
    # stays OutOfSync, sync once without it: the sidecar writes its numbers again.
    - RespectIgnoreDifferences=true
