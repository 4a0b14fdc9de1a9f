# Set the image, the role, the region and the pipeline, then: kubectl apply -f docker/kubernetes.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: millrace
  annotations:
    # "millrace doctor" prints the policy that the role needs.
    eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/millrace
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: millrace
data:
  pipeline.yaml: |
    pipelines:
      - stream: orders
        group: orders-to-nats
        worker_id: ${POD_NAME}
        sink:
          url: ${NATS_URL}/orders.{partition}
          token: ${NATS_TOKEN:-}
        memory_limit: 256MiB
        drain_timeout: 10s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: millrace
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: millrace}
  strategy:
    # A new worker is there before an old one hands its shards over.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: millrace}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: millrace
      # The drain, then the lease writes and the telemetry flush. Raise it with drain_timeout.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: millrace}
      containers:
        - name: millrace
          image: registry.example.com/millrace:TAG
          args: [run, --config, /etc/millrace/pipeline.yaml, --admin, "0.0.0.0:8080", --log-format, json]
          env:
            - {name: AWS_REGION, value: us-east-1}
            - {name: NATS_URL, value: "nats://nats:4222"}
            - name: NATS_TOKEN
              valueFrom:
                secretKeyRef: {name: millrace, key: nats-token, optional: true}
            # A container that restarts in the same pod takes its leases back at once.
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Go would otherwise let garbage grow to the size of the records held.
            - {name: GOMEMLIMIT, value: 640MiB}
          ports:
            - {name: admin, containerPort: 8080}
          # Probes are answered once the sinks are connected.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          # It fails only if the worker itself is wedged, not when AWS or the sink is down.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 768Mi}
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pipeline, mountPath: /etc/millrace, readOnly: true}
      volumes:
        - name: pipeline
          configMap: {name: millrace}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: millrace
spec:
  maxUnavailable: 1
  # A sink's outage makes every worker unready, and should not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: millrace}
---
# It needs millrace_lag_seconds in the external metrics API: see docs/deploying.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: millrace
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: millrace}
  minReplicas: 2
  # Workers beyond the number of open shards have nothing to read.
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric:
          name: millrace_lag_seconds
          selector:
            matchLabels: {messaging_consumer_group_name: orders-to-nats}
        target: {type: Value, value: "30"}
  behavior:
    # Lag falls slowly after a worker joins, and is near zero whenever there are enough.
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 60}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
