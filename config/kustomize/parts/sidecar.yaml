# The parts that kustomization.yaml copies into each cluster. This object is never output.
apiVersion: kuberay-provider/v1
kind: SidecarParts
metadata:
  name: kuberay-provider
  annotations:
    config.kubernetes.io/local-config: 'true'
spec:
  autoscalerOptions:
    args:
    - /opt/kuberay-provider/bin/kuberay-provider run --cluster-name $(RAY_CLUSTER_NAME) --cluster-namespace $(RAY_CLUSTER_NAMESPACE)
    volumeMounts:
    - name: kuberay-provider
      mountPath: /opt/kuberay-provider
      readOnly: true
  initContainers:
  - name: kuberay-provider
    image: kuberay-provider
    command:
    - cp
    - -R
    - /payload/.
    - /opt/kuberay-provider
    volumeMounts:
    - name: kuberay-provider
      mountPath: /opt/kuberay-provider
  volumes:
  - name: kuberay-provider
    emptyDir: {}
