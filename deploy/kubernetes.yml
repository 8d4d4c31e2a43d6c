# The Secret `modelkiln` holds the settings, as MODELKILN_* variables. docs/deployment.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: modelkiln-server
spec:
  replicas: 2
  selector:
    matchLabels: {app: modelkiln, role: server}
  template:
    metadata:
      labels: {app: modelkiln, role: server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set MODELKILN_PORT to the Service's address
      terminationGracePeriodSeconds: 35
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      volumes:
        - {name: scratch, emptyDir: {}}
      containers:
        - name: server
          image: modelkiln-serve:0.1.0
          args: [serve, --no-worker]
          envFrom:
            - secretRef: {name: modelkiln}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /data}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 8Gi, ephemeral-storage: 64Gi}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # Not /health/ready: while the database is away, loaded models must keep their traffic.
          readinessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:  # for the Service to stop sending requests
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: modelkiln
spec:
  selector: {app: modelkiln, role: server}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# A worker has no port to probe. When its heartbeats stop, its job moves to another.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: modelkiln-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: modelkiln, role: worker}
  template:
    metadata:
      labels: {app: modelkiln, role: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set MODELKILN_PORT to the Service's address
      terminationGracePeriodSeconds: 35
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      volumes:
        - {name: scratch, emptyDir: {}}
      containers:
        - name: worker
          image: modelkiln:0.1.0
          args: [worker]
          envFrom:
            - secretRef: {name: modelkiln}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /data}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "4", memory: 8Gi, ephemeral-storage: 64Gi}
