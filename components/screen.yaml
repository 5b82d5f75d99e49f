# PIPELINE DEFINITION
# Name: screen
# Description: Drops the warm-start samples whose calls fail or are not needed, or the tasks that are already always solved.
# Inputs:
#    before: str [Default: 'rl']
#    cpus: str [Default: '']
#    gpus: str [Default: '']
#    memory: str [Default: '']
#    run: str
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-screen:
    executorLabel: exec-screen
    inputDefinitions:
      parameters:
        before:
          defaultValue: rl
          description: sft for the first of those, and rl for the second, which follows
            the warm start.
          isOptional: true
          parameterType: STRING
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
    exec-screen:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - screen
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef screen(\n    run: str,\n    metrics: Output[Metrics],\n    summary:\
          \ Output[Markdown],\n    before: str = \"rl\",\n    gpus: str = \"\",\n\
          \    cpus: str = \"\",\n    memory: str = \"\",\n) -> None:\n    \"\"\"\
          Drops the warm-start samples whose calls fail or are not needed, or the\
          \ tasks that are already always solved.\n\n    Args:\n        run: The prepared\
          \ run.\n        before: sft for the first of those, and rl for the second,\
          \ which follows the warm start.\n        metrics: How many it kept, and\
          \ how many it dropped for each reason.\n        summary: The same, in words.\n\
          \        gpus: The task's GPU limit, if that is a parameter.\n        cpus:\
          \ The task's CPU request, if that is a parameter.\n        memory: The task's\
          \ memory request, if that is a parameter.\n    \"\"\"\n    from turncredit.kubeflow\
          \ import pod\n\n    with pod.entered():\n        from turncredit.stages.run\
          \ import Run\n        from turncredit.stages.screen import screen\n\n  \
          \      opened = Run.open(run)\n        pod.show(opened, {f\"screen-{before}\"\
          : screen(opened, before)}, metrics, summary)\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: screen
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: screen
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: screen
    tasks:
      screen:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-screen
        inputs:
          parameters:
            before:
              componentInputParameter: before
            cpus:
              componentInputParameter: cpus
            gpus:
              componentInputParameter: gpus
            memory:
              componentInputParameter: memory
            run:
              componentInputParameter: run
        taskInfo:
          name: screen
  inputDefinitions:
    parameters:
      before:
        defaultValue: rl
        description: sft for the first of those, and rl for the second, which follows
          the warm start.
        isOptional: true
        parameterType: STRING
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
