# Switches the sidecar into every RayCluster, RayJob and RayService. It needs kustomize 5.
# It does not turn autoscaling on: set enableInTreeAutoscaling yourself.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
- parts
# Our init container, the last, takes the resources and security context of Ray's container. So
# each LimitRange, quota and security policy that admits the head admits it too.
patches:
- target: {group: ray.io, kind: RayCluster}
  patch: |
    - op: test
      path: /spec/headGroupSpec/template/spec/initContainers/-1/name
      value: kuberay-provider
    - op: remove
      path: /spec/headGroupSpec/template/spec/containers/0/resources/placeholder
    - op: copy
      from: /spec/headGroupSpec/template/spec/containers/0/resources
      path: /spec/headGroupSpec/template/spec/initContainers/-1/resources
    - op: remove
      path: /spec/headGroupSpec/template/spec/containers/0/securityContext/placeholder
    - op: copy
      from: /spec/headGroupSpec/template/spec/containers/0/securityContext
      path: /spec/headGroupSpec/template/spec/initContainers/-1/securityContext
- target: {group: ray.io, kind: RayJob}
  patch: |
    - op: test
      path: /spec/rayClusterSpec/headGroupSpec/template/spec/initContainers/-1/name
      value: kuberay-provider
    - op: remove
      path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/resources/placeholder
    - op: copy
      from: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/resources
      path: /spec/rayClusterSpec/headGroupSpec/template/spec/initContainers/-1/resources
    - op: remove
      path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/securityContext/placeholder
    - op: copy
      from: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/securityContext
      path: /spec/rayClusterSpec/headGroupSpec/template/spec/initContainers/-1/securityContext
- target: {group: ray.io, kind: RayService}
  patch: |
    - op: test
      path: /spec/rayClusterConfig/headGroupSpec/template/spec/initContainers/-1/name
      value: kuberay-provider
    - op: remove
      path: /spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/resources/placeholder
    - op: copy
      from: /spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/resources
      path: /spec/rayClusterConfig/headGroupSpec/template/spec/initContainers/-1/resources
    - op: remove
      path: /spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/securityContext/placeholder
    - op: copy
      from: /spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/securityContext
      path: /spec/rayClusterConfig/headGroupSpec/template/spec/initContainers/-1/securityContext
