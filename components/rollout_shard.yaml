# PIPELINE DEFINITION
# Name: rollout-shard
# Description: Samples a share of the first batch with the starting policy.
# Inputs:
#    cpus: str [Default: '']
#    gpus: str [Default: '']
#    memory: str [Default: '']
#    run: str
#    shard: str [Default: '1-of-1']
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-rollout-shard:
    executorLabel: exec-rollout-shard
    inputDefinitions:
      parameters:
        cpus:
          defaultValue: ''
          description: The task's CPU request, if that is a parameter.
          isOptional: true
          parameterType: STRING
        gpus:
          defaultValue: ''
          description: The task's GPU limit, if that is a parameter.
          isOptional: true
          parameterType: STRING
        memory:
          defaultValue: ''
          description: The task's memory request, if that is a parameter.
          isOptional: true
          parameterType: STRING
        run:
          description: The prepared run.
          parameterType: STRING
        shard:
          defaultValue: 1-of-1
          description: One of prepare's rollout_shards.
          isOptional: true
          parameterType: STRING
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
    exec-rollout-shard:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - rollout_shard
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef rollout_shard(\n    run: str,\n    metrics: Output[Metrics],\n\
          \    summary: Output[Markdown],\n    shard: str = \"1-of-1\",\n    gpus:\
          \ str = \"\",\n    cpus: str = \"\",\n    memory: str = \"\",\n) -> None:\n\
          \    \"\"\"Samples a share of the first batch with the starting policy.\n\
          \n    Args:\n        run: The prepared run.\n        metrics: How many groups\
          \ it played.\n        summary: How it went.\n        shard: One of prepare's\
          \ rollout_shards.\n        gpus: The task's GPU limit, if that is a parameter.\n\
          \        cpus: The task's CPU request, if that is a parameter.\n       \
          \ memory: The task's memory request, if that is a parameter.\n    \"\"\"\
          \n    from turncredit.kubeflow import pod\n\n    with pod.entered():\n \
          \       from turncredit.sampling.shard import Shard\n        from turncredit.stages.rollout\
          \ import rollout_shard\n        from turncredit.stages.run import Run\n\n\
          \        opened = Run.open(run)\n        pod.show(opened, {\"rollout\":\
          \ rollout_shard(opened, Shard.parse(shard))}, metrics, summary)\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: rollout-shard
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: rollout-shard
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: rollout-shard
    tasks:
      rollout-shard:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-rollout-shard
        inputs:
          parameters:
            cpus:
              componentInputParameter: cpus
            gpus:
              componentInputParameter: gpus
            memory:
              componentInputParameter: memory
            run:
              componentInputParameter: run
            shard:
              componentInputParameter: shard
        taskInfo:
          name: rollout-shard
  inputDefinitions:
    parameters:
      cpus:
        defaultValue: ''
        description: The task's CPU request, if that is a parameter.
        isOptional: true
        parameterType: STRING
      gpus:
        defaultValue: ''
        description: The task's GPU limit, if that is a parameter.
        isOptional: true
        parameterType: STRING
      memory:
        defaultValue: ''
        description: The task's memory request, if that is a parameter.
        isOptional: true
        parameterType: STRING
      run:
        description: The prepared run.
        parameterType: STRING
      shard:
        defaultValue: 1-of-1
        description: One of prepare's rollout_shards.
        isOptional: true
        parameterType: STRING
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
