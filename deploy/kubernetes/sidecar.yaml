# A daemon for one pod, on a Unix socket, so that tensors travel through shared memory. The socket
# is where clients look by default. It needs models.yaml, and Kubernetes 1.29 or later.
apiVersion: v1
kind: Pod
metadata:
  name: tensord-sidecar
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    fsGroup: 65532 # puts every container's user in the socket's group
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    # With this restart policy it starts before the application, and stops after it.
    - name: tensord
      restartPolicy: Always
      image: tensord:0.1.0
      args:
        - --listen=unix:/run/tensord/tensord.sock
        - --socket-mode=0660
        - --models=/var/lib/tensord/models
      # It answers once the models are loaded.
      startupProbe:
        exec: {command: [tensorctl, ping]}
        periodSeconds: 1
        failureThreshold: 600
      livenessProbe:
        exec: {command: [tensorctl, ping]}
        timeoutSeconds: 5
      resources:
        requests: {cpu: "2", memory: 1Gi}
        limits: {cpu: "2", memory: 1Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/tensord}
        - {name: models, mountPath: /var/lib/tensord/models, readOnly: true}
  containers:
    # Your application goes here.
    - name: application
      image: tensord:0.1.0
      command: [tensord-bench, --transport=shared, --requests=100, max_pool, x=8x64x56x56, kernel=2]
      resources:
        requests: {cpu: 500m, memory: 256Mi}
        limits: {memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/tensord}
  volumes:
    - name: socket
      emptyDir: {}
    - name: models
      persistentVolumeClaim: {claimName: tensord-models, readOnly: true}
