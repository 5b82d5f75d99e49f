# PIPELINE DEFINITION
# Name: grpo
# Description: Trains by reinforcement learning, from its last checkpoint if it has one.
# Inputs:
#    cpus: str [Default: '']
#    gpus: str [Default: '']
#    memory: str [Default: '']
#    nodes: str [Default: '']
#    run: str
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-grpo:
    executorLabel: exec-grpo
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
        nodes:
          defaultValue: ''
          description: Prepare's nodes. If there are any, this task only launches
            a TrainJob on them, and follows it.
          isOptional: true
          parameterType: STRING
        run:
          description: The prepared run, after rollout.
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
    exec-grpo:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - grpo
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef grpo(\n    run: str,\n    metrics: Output[Metrics],\n    summary:\
          \ Output[Markdown],\n    gpus: str = \"\",\n    cpus: str = \"\",\n    memory:\
          \ str = \"\",\n    nodes: str = \"\",\n) -> None:\n    \"\"\"Trains by reinforcement\
          \ learning, from its last checkpoint if it has one.\n\n    Args:\n     \
          \   run: The prepared run, after rollout.\n        metrics: Those of the\
          \ last step.\n        summary: How it went.\n        gpus: The task's GPU\
          \ limit, if that is a parameter.\n        cpus: The task's CPU request,\
          \ if that is a parameter.\n        memory: The task's memory request, if\
          \ that is a parameter.\n        nodes: Prepare's nodes. If there are any,\
          \ this task only launches a TrainJob on them, and follows it.\n    \"\"\"\
          \n    from turncredit.kubeflow import pod\n\n    with pod.entered():\n \
          \       from turncredit.stages.grpo import grpo\n        from turncredit.stages.run\
          \ import Run\n\n        opened = Run.open(run)\n        if nodes:\n    \
          \        from turncredit.kubeflow.launcher import on_nodes\n\n         \
          \   on_nodes(opened, \"grpo\", nodes)\n        pod.show(opened, {\"grpo\"\
          : grpo(opened)}, metrics, summary)\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: grpo
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: grpo
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: grpo
    tasks:
      grpo:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-grpo
        inputs:
          parameters:
            cpus:
              componentInputParameter: cpus
            gpus:
              componentInputParameter: gpus
            memory:
              componentInputParameter: memory
            nodes:
              componentInputParameter: nodes
            run:
              componentInputParameter: run
        taskInfo:
          name: grpo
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
      nodes:
        defaultValue: ''
        description: Prepare's nodes. If there are any, this task only launches a
          TrainJob on them, and follows it.
        isOptional: true
        parameterType: STRING
      run:
        description: The prepared run, after rollout.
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
