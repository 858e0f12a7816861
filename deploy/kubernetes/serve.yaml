# Replicas that answer /predict for any key, from the group's state topic. They learn nothing.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamfit-serve
  labels:
    app.kubernetes.io/name: streamfit-serve
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: streamfit-serve
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamfit-serve
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # The Service would otherwise inject STREAMFIT_PORT and the like among the options.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamfit
          image: streamfit
          args: [serve, "$(STREAMFIT_GROUP)", --listen, "0.0.0.0:8000", --allow-remote]
          envFrom:
            - configMapRef:
                name: streamfit
          env:
            - name: STREAMFIT_TOKEN
              valueFrom:
                secretKeyRef:
                  name: streamfit
                  key: token
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            # A replica holds all workers' models twice. The limit is for three full workers.
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: streamfit-serve
  labels:
    app.kubernetes.io/name: streamfit-serve
spec:
  selector:
    app.kubernetes.io/name: streamfit-serve
  ports:
    - name: http
      port: 8000
      targetPort: http
