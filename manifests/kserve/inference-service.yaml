# Serves whichever version holds the alias when a Pod starts. docs/serving.md says what to change.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: support-agent
spec:
  predictor:
    minReplicas: 1
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    initContainers:
      - name: fetch-model
        image: turncredit-cpu
        command: [mlflow, artifacts, download]
        args: ["--artifact-uri=models:/support-agent@champion", --dst-path=/models]
        envFrom:
          - configMapRef: {name: turncredit-settings}
          - secretRef: {name: turncredit-credentials, optional: true}
        volumeMounts:
          - {name: model, mountPath: /models}
    containers:
      - name: kserve-container
        image: vllm/vllm-openai:v0.32.0
        command: [vllm, serve, /models]
        args: [--config, /models/vllm.yaml, --served-model-name, support-agent, --port, "8080"]
        env:
          - {name: VLLM_NO_USAGE_STATS, value: "1"}
        ports:
          - {containerPort: 8080, protocol: TCP}
        readinessProbe:
          httpGet: {path: /health, port: 8080}
        resources:
          requests: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
          limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
        volumeMounts:
          - {name: model, mountPath: /models, readOnly: true}
          - {name: shm, mountPath: /dev/shm}
    volumes:
      - {name: model, emptyDir: {}}
      - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
