# PIPELINE DEFINITION
# Name: package
# Description: Merges the trained model into bf16, with what a server needs. It takes memory for the model, and no GPU.
# Inputs:
#    cpus: str [Default: '']
#    gpus: str [Default: '']
#    memory: str [Default: '']
#    run: str
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-package:
    executorLabel: exec-package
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
          description: The prepared run, after its final evaluation.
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
    exec-package:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - package
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef package(\n    run: str, metrics: Output[Metrics], summary: Output[Markdown],\
          \ gpus: str = \"\", cpus: str = \"\", memory: str = \"\"\n) -> None:\n \
          \   \"\"\"Merges the trained model into bf16, with what a server needs.\
          \ It takes memory for the model, and no GPU.\n\n    Args:\n        run:\
          \ The prepared run, after its final evaluation.\n        metrics: The model's\
          \ size.\n        summary: What it holds.\n        gpus: The task's GPU limit,\
          \ if that is a parameter.\n        cpus: The task's CPU request, if that\
          \ is a parameter.\n        memory: The task's memory request, if that is\
          \ a parameter.\n    \"\"\"\n    from turncredit.kubeflow import pod\n\n\
          \    with pod.entered():\n        from turncredit.stages.package import\
          \ package\n        from turncredit.stages.run import Run\n\n        opened\
          \ = Run.open(run)\n        pod.show(opened, {\"package\": package(opened)},\
          \ metrics, summary)\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: package
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: package
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: package
    tasks:
      package:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-package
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
          name: package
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
        description: The prepared run, after its final evaluation.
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
