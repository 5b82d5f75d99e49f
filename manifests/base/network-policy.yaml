# Nothing connects to a stage. Egress stays open, since only you know where your tools are.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: turncredit-stages
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: turncredit}
  policyTypes: [Ingress]
