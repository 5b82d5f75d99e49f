# PIPELINE DEFINITION
# Name: arms
# Description: Trains and evaluates a share of a study's arms, one after another. It keeps those that have finished.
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
  comp-arms:
    executorLabel: exec-arms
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
          description: The run that was prepared as a study, after its baseline's
            evaluation.
          parameterType: STRING
        shard:
          defaultValue: 1-of-1
          description: One of prepare's arm_shards.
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
    exec-arms:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - arms
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef arms(\n    run: str,\n    metrics: Output[Metrics],\n    summary:\
          \ Output[Markdown],\n    shard: str = \"1-of-1\",\n    gpus: str = \"\"\
          ,\n    cpus: str = \"\",\n    memory: str = \"\",\n) -> None:\n    \"\"\"\
          Trains and evaluates a share of a study's arms, one after another. It keeps\
          \ those that have finished.\n\n    Args:\n        run: The run that was\
          \ prepared as a study, after its baseline's evaluation.\n        metrics:\
          \ Each arm's held-out success.\n        summary: How it went.\n        shard:\
          \ One of prepare's arm_shards.\n        gpus: The task's GPU limit, if that\
          \ is a parameter.\n        cpus: The task's CPU request, if that is a parameter.\n\
          \        memory: The task's memory request, if that is a parameter.\n  \
          \  \"\"\"\n    from turncredit.kubeflow import pod\n\n    with pod.entered():\n\
          \        from turncredit.sampling.shard import Shard\n        from turncredit.stages.run\
          \ import Run\n        from turncredit.stages.study import run_arms\n\n \
          \       opened = Run.open(run)\n        pod.show(opened, {\"arms\": run_arms(opened,\
          \ Shard.parse(shard))}, metrics, summary)\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: arms
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: arms
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: arms
    tasks:
      arms:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-arms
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
          name: arms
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
        description: The run that was prepared as a study, after its baseline's evaluation.
        parameterType: STRING
      shard:
        defaultValue: 1-of-1
        description: One of prepare's arm_shards.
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
