# A KServe runtime for ONNX models. An InferenceService asks for it with `runtime: tensord`.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensord
spec:
  annotations:
    prometheus.kserve.io/port: "7471"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: tensord:0.1.0
      args:
        - --listen=unix:/run/tensord/tensord.sock
        - --http=tcp:0.0.0.0:8080
        # KServe's ingress decides who may call.
        - --http-no-token
        - --models=/mnt/models
        - --metrics=tcp:0.0.0.0:7471
      ports:
        - {containerPort: 8080, protocol: TCP}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
