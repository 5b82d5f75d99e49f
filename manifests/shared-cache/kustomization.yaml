# One model cache for all Pods. Compile with --cache-claim turncredit-cache, and give the claim a ReadWriteMany class.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [claim.yaml]
