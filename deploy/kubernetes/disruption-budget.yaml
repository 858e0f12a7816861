apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamfit
  labels:
    app.kubernetes.io/name: streamfit
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: streamfit
