# Switches the sidecar into every RayCluster, RayJob and RayService. It needs kustomize 5.
# These are replacements, not patches, since a patch would replace a custom resource's own lists.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- sidecar.yaml
replacements:
- source: {kind: SidecarParts, fieldPath: spec.enableInTreeAutoscaling}
  targets:
  - select: {group: ray.io, kind: RayCluster}
    fieldPaths: ["spec.enableInTreeAutoscaling"]
    options: {create: true}
  - select: {group: ray.io, kind: RayJob}
    fieldPaths: ["spec.rayClusterSpec.enableInTreeAutoscaling"]
    options: {create: true}
  - select: {group: ray.io, kind: RayService}
    fieldPaths: ["spec.rayClusterConfig.enableInTreeAutoscaling"]
    options: {create: true}
- source: {kind: SidecarParts, fieldPath: spec.autoscalerOptions.args}
  targets:
  - select: {group: ray.io, kind: RayCluster}
    fieldPaths: ["spec.autoscalerOptions.args"]
    options: {create: true}
  - select: {group: ray.io, kind: RayJob}
    fieldPaths: ["spec.rayClusterSpec.autoscalerOptions.args"]
    options: {create: true}
  - select: {group: ray.io, kind: RayService}
    fieldPaths: ["spec.rayClusterConfig.autoscalerOptions.args"]
    options: {create: true}
- source: {kind: SidecarParts, fieldPath: spec.autoscalerOptions.volumeMounts.0}
  targets:
  - select: {group: ray.io, kind: RayCluster}
    fieldPaths: ["spec.autoscalerOptions.volumeMounts.[name=kuberay-provider]"]
    options: {create: true}
  - select: {group: ray.io, kind: RayJob}
    fieldPaths: ["spec.rayClusterSpec.autoscalerOptions.volumeMounts.[name=kuberay-provider]"]
    options: {create: true}
  - select: {group: ray.io, kind: RayService}
    fieldPaths: ["spec.rayClusterConfig.autoscalerOptions.volumeMounts.[name=kuberay-provider]"]
    options: {create: true}
- source: {kind: SidecarParts, fieldPath: spec.initContainers.0}
  targets:
  - select: {group: ray.io, kind: RayCluster}
    fieldPaths: ["spec.headGroupSpec.template.spec.initContainers.[name=kuberay-provider]"]
    options: {create: true}
  - select: {group: ray.io, kind: RayJob}
    fieldPaths: ["spec.rayClusterSpec.headGroupSpec.template.spec.initContainers.[name=kuberay-provider]"]
    options: {create: true}
  - select: {group: ray.io, kind: RayService}
    fieldPaths: ["spec.rayClusterConfig.headGroupSpec.template.spec.initContainers.[name=kuberay-provider]"]
    options: {create: true}
- source: {kind: SidecarParts, fieldPath: spec.volumes.0}
  targets:
  - select: {group: ray.io, kind: RayCluster}
    fieldPaths: ["spec.headGroupSpec.template.spec.volumes.[name=kuberay-provider]"]
    options: {create: true}
  - select: {group: ray.io, kind: RayJob}
    fieldPaths: ["spec.rayClusterSpec.headGroupSpec.template.spec.volumes.[name=kuberay-provider]"]
    options: {create: true}
  - select: {group: ray.io, kind: RayService}
    fieldPaths: ["spec.rayClusterConfig.headGroupSpec.template.spec.volumes.[name=kuberay-provider]"]
    options: {create: true}
