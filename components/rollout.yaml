# PIPELINE DEFINITION
# Name: rollout
# Description: Merges the first batch, and fails if there is nothing to learn from it.
# Inputs:
#    run: str
#    shards: list
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-rollout:
    executorLabel: exec-rollout
    inputDefinitions:
      parameters:
        run:
          description: The prepared run.
          parameterType: STRING
        shards:
          description: The shards that were played.
          parameterType: LIST
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-rollout:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - rollout
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef rollout(run: str, shards: list[str], metrics: Output[Metrics],\
          \ summary: Output[Markdown]) -> None:\n    \"\"\"Merges the first batch,\
          \ and fails if there is nothing to learn from it.\n\n    Args:\n       \
          \ run: The prepared run.\n        shards: The shards that were played.\n\
          \        metrics: The batch's reward, success, turns and calls.\n      \
          \  summary: How it went.\n    \"\"\"\n    from turncredit.kubeflow import\
          \ pod\n\n    with pod.entered():\n        from turncredit.stages.rollout\
          \ import rollout\n        from turncredit.stages.run import Run\n\n    \
          \    opened = Run.open(run)\n        pod.show(opened, {\"rollout\": rollout(opened,\
          \ shards)}, metrics, summary)\n\n"
        image: turncredit-cpu:0.7.0
pipelineInfo:
  name: rollout
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: rollout
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: rollout
    tasks:
      rollout:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-rollout
        inputs:
          parameters:
            run:
              componentInputParameter: run
            shards:
              componentInputParameter: shards
        taskInfo:
          name: rollout
  inputDefinitions:
    parameters:
      run:
        description: The prepared run.
        parameterType: STRING
      shards:
        description: The shards that were played.
        parameterType: LIST
  outputDefinitions:
    artifacts:
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      summary:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
