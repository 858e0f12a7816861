# Headless: each worker has its own keys, so clients and Prometheus need every worker's address.
apiVersion: v1
kind: Service
metadata:
  name: streamfit
spec:
  clusterIP: None
  ports:
    - name: http
      port: 8000
      targetPort: http
