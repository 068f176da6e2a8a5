# For KubeRay 1.6 or later. Push the two images where the cluster can pull them, and name them below.
# The optional secret `ablation` gives the head ABLATION_DATABASE_URL, MLFLOW_TRACKING_URI and their passwords.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: ablation-home}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 100Gi}}
---
# The volume hides the image's copy of this file, which keeps Ray from asking cloud metadata addresses.
apiVersion: v1
kind: ConfigMap
metadata: {name: ablation-ray}
data: {ray_bootstrap_config.yaml: "{}"}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: ablation}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {idleTimeoutSeconds: 300}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: &non-root {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: head
            image: ablation:cpu
            envFrom: [{secretRef: {name: ablation, optional: true}}]
            resources:
              requests: &head {cpu: "4", memory: 16Gi}
              limits: *head
            volumeMounts:
              - {name: home, mountPath: /home/ablation}
              - {name: ray, mountPath: /home/ablation/ray_bootstrap_config.yaml, subPath: ray_bootstrap_config.yaml}
        volumes:
          - {name: home, persistentVolumeClaim: {claimName: ablation-home}}
          - {name: ray, configMap: {name: ablation-ray}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *non-root
          containers:
            - name: worker
              image: ablation:cuda
              resources:
                requests: &worker {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                limits: *worker
