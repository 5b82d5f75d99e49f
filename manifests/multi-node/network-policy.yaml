# The nodes of a TrainJob reach each other, and nothing else reaches them. Neither torch's ports nor vLLM's routes for
# weights ask for a key.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: turncredit-nodes
spec:
  podSelector:
    matchExpressions: [{key: turncredit/job, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: turncredit/job, operator: Exists}]
