# Workers of one consumer group. Their state is in Kafka, so they need no volume of their own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamfit
  labels:
    app.kubernetes.io/name: streamfit
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: streamfit
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamfit
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # The Service would otherwise inject STREAMFIT_PORT and the like among the options.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamfit
          image: streamfit
          args: [run, --key, "@key", --listen, "0.0.0.0:8000", --allow-remote]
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
            # A worker needs STREAMFIT_MAX_MEMORY plus 400 MB. The limit has room for that cap
            # twice, since a worker may take over all the models of one that has died.
            requests: {cpu: "1", memory: 1250M}
            limits: {memory: 2Gi}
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
