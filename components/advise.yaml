# PIPELINE DEFINITION
# Name: advise
# Description: Estimates each turn's true advantage by forking, and ranks the credit methods by how well they agree with it.
# Inputs:
#    cpus: str [Default: '']
#    gpus: str [Default: '']
#    memory: str [Default: '']
#    run: str
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-advise:
    executorLabel: exec-advise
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
          description: The prepared run, after any warm start.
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
    exec-advise:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - advise
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef advise(\n    run: str, metrics: Output[Metrics], summary: Output[Markdown],\
          \ gpus: str = \"\", cpus: str = \"\", memory: str = \"\"\n) -> None:\n \
          \   \"\"\"Estimates each turn's true advantage by forking, and ranks the\
          \ credit methods by how well they agree with it.\n\n    Args:\n        run:\
          \ The prepared run, after any warm start.\n        metrics: Each method's\
          \ agreement.\n        summary: The ranking, with intervals and costs.\n\
          \        gpus: The task's GPU limit, if that is a parameter.\n        cpus:\
          \ The task's CPU request, if that is a parameter.\n        memory: The task's\
          \ memory request, if that is a parameter.\n    \"\"\"\n    from turncredit.kubeflow\
          \ import pod\n\n    with pod.entered():\n        from turncredit.stages.advise\
          \ import advise\n        from turncredit.stages.run import Run\n\n     \
          \   opened = Run.open(run)\n        pod.show(opened, {\"advise\": advise(opened)},\
          \ metrics, summary)\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: advise
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: advise
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: advise
    tasks:
      advise:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-advise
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
        taskInfo:
          name: advise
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
        description: The prepared run, after any warm start.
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
