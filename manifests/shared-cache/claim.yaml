apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: turncredit-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Ti}
