apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamfit
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: streamfit
