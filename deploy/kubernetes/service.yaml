# Headless: each worker has its own keys, so clients and Prometheus need every worker's address.
apiVersion: v1
kind: Service
metadata:
  name: streamfit
  labels:
    app.kubernetes.io/name: streamfit
spec:
  clusterIP: None
  # No worker is ready while Kafka is down, which is when Prometheus most needs to find them.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: streamfit
  ports:
    - name: http
      port: 8000
      targetPort: http
