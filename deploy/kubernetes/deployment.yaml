# Daemons for the whole cluster, at tcp:tensord:7470 and http://tensord:7480. It needs secret.yaml
# and models.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensord
spec:
  selector:
    matchLabels: {app: tensord}
  template:
    metadata:
      labels: {app: tensord}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7471"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40 # the pause before stopping, the drain, and a margin
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tensord
          image: tensord:0.1.0
          args:
            - --listen=tcp:0.0.0.0:7470
            - --http=tcp:0.0.0.0:7480
            - --models=/var/lib/tensord/models
            - --token-file=/run/secrets/tensord/token
            - --metrics=tcp:0.0.0.0:7471
            - --drain-timeout=30
          ports:
            - {name: requests, containerPort: 7470}
            - {name: http, containerPort: 7480}
            - {name: metrics, containerPort: 7471}
          # While the models load, it is live but not ready.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          lifecycle:
            # New connections arrive until every node has heard that the pod is going.
            preStop:
              exec: {command: [sleep, "5"]}
          # The daemon takes its threads from the CPU limit, and its budget from the memory limit.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /run/secrets/tensord, readOnly: true}
            - {name: models, mountPath: /var/lib/tensord/models, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: tensord, defaultMode: 0440}
        - name: models
          persistentVolumeClaim: {claimName: tensord-models, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: tensord
spec:
  selector: {app: tensord}
  ports:
    - {name: requests, port: 7470, targetPort: requests}
    - {name: http, port: 7480, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tensord
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tensord}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tensord
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tensord}
