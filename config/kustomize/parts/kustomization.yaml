# Adds the parts in sidecar.yaml to every RayCluster, RayJob and RayService.
# These are replacements, not patches, since a patch would replace a custom resource's own lists.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- sidecar.yaml
replacements:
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
# Creates the two fields that ../kustomization.yaml copies, where Ray's container lacks them. Copying
# an absent field gives a null, which server-side apply refuses. That file removes the placeholders.
- source: {kind: SidecarParts, fieldPath: metadata.name}
  targets:
  - select: {group: ray.io, kind: RayCluster}
    fieldPaths:
    - spec.headGroupSpec.template.spec.containers.0.resources.placeholder
    - spec.headGroupSpec.template.spec.containers.0.securityContext.placeholder
    options: {create: true}
  - select: {group: ray.io, kind: RayJob}
    fieldPaths:
    - spec.rayClusterSpec.headGroupSpec.template.spec.containers.0.resources.placeholder
    - spec.rayClusterSpec.headGroupSpec.template.spec.containers.0.securityContext.placeholder
    options: {create: true}
  - select: {group: ray.io, kind: RayService}
    fieldPaths:
    - spec.rayClusterConfig.headGroupSpec.template.spec.containers.0.resources.placeholder
    - spec.rayClusterConfig.headGroupSpec.template.spec.containers.0.securityContext.placeholder
    options: {create: true}
