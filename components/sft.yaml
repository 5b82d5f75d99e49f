# PIPELINE DEFINITION
# Name: sft
# Description: Warm-starts the model on demonstrations, or trains it on ToolAnchor's anchors.
# Inputs:
#    anchors: bool [Default: False]
#    cpus: str [Default: '']
#    gpus: str [Default: '']
#    memory: str [Default: '']
#    nodes: str [Default: '']
#    run: str
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-sft:
    executorLabel: exec-sft
    inputDefinitions:
      parameters:
        anchors:
          defaultValue: false
          description: Train on the anchors that verify kept, and on no other turn.
          isOptional: true
          parameterType: BOOLEAN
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
          description: The prepared run.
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
    exec-sft:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - sft
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef sft(\n    run: str,\n    metrics: Output[Metrics],\n    summary:\
          \ Output[Markdown],\n    gpus: str = \"\",\n    cpus: str = \"\",\n    memory:\
          \ str = \"\",\n    nodes: str = \"\",\n    anchors: bool = False,\n) ->\
          \ None:\n    \"\"\"Warm-starts the model on demonstrations, or trains it\
          \ on ToolAnchor's anchors.\n\n    Args:\n        run: The prepared run.\n\
          \        metrics: Those of the last step.\n        summary: How it went.\n\
          \        gpus: The task's GPU limit, if that is a parameter.\n        cpus:\
          \ The task's CPU request, if that is a parameter.\n        memory: The task's\
          \ memory request, if that is a parameter.\n        nodes: Prepare's nodes.\
          \ If there are any, this task only launches a TrainJob on them, and follows\
          \ it.\n        anchors: Train on the anchors that verify kept, and on no\
          \ other turn.\n    \"\"\"\n    from turncredit.kubeflow import pod\n\n \
          \   with pod.entered():\n        from turncredit.stages.anchor_sft import\
          \ anchor_sft\n        from turncredit.stages.run import Run\n        from\
          \ turncredit.stages.sft import sft\n\n        opened = Run.open(run)\n \
          \       stage, train = (\"anchor-sft\", anchor_sft) if anchors else (\"\
          sft\", sft)\n        due = opened.has_anchors if anchors else opened.warm_start\n\
          \        if nodes and due:\n            from turncredit.kubeflow.launcher\
          \ import on_nodes\n\n            on_nodes(opened, stage, nodes)\n      \
          \  pod.show(opened, {stage: train(opened)}, metrics, summary)\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: sft
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: sft
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: sft
    tasks:
      sft:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-sft
        inputs:
          parameters:
            anchors:
              componentInputParameter: anchors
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
          name: sft
  inputDefinitions:
    parameters:
      anchors:
        defaultValue: false
        description: Train on the anchors that verify kept, and on no other turn.
        isOptional: true
        parameterType: BOOLEAN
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
        description: The prepared run.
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
