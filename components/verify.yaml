# PIPELINE DEFINITION
# Name: verify
# Description: Resumes the student from each proposed anchor, and keeps those to which it owes a success.
# Inputs:
#    cpus: str [Default: '']
#    gpus: str [Default: '']
#    memory: str [Default: '']
#    run: str
# Outputs:
#    Output: bool
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-verify:
    executorLabel: exec-verify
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
          description: The prepared run, after audit.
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
      parameters:
        Output:
          parameterType: BOOLEAN
deploymentSpec:
  executors:
    exec-verify:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - verify
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef verify(\n    run: str, metrics: Output[Metrics], summary: Output[Markdown],\
          \ gpus: str = \"\", cpus: str = \"\", memory: str = \"\"\n) -> bool:\n \
          \   \"\"\"Resumes the student from each proposed anchor, and keeps those\
          \ to which it owes a success.\n\n    Args:\n        run: The prepared run,\
          \ after audit.\n        metrics: The funnel's counts.\n        summary:\
          \ The funnel, with the reasons for rejection.\n        gpus: The task's\
          \ GPU limit, if that is a parameter.\n        cpus: The task's CPU request,\
          \ if that is a parameter.\n        memory: The task's memory request, if\
          \ that is a parameter.\n\n    Returns:\n        Whether any anchor survived.\n\
          \    \"\"\"\n    from turncredit.kubeflow import pod\n\n    with pod.entered():\n\
          \        from turncredit.stages.run import Run\n        from turncredit.stages.verify\
          \ import verify\n\n        opened = Run.open(run)\n        pod.show(opened,\
          \ {\"verify\": verify(opened)}, metrics, summary)\n    return opened.has_anchors\n\
          \n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: verify
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: verify
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: verify
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: verify
    tasks:
      verify:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-verify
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
          name: verify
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
        description: The prepared run, after audit.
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
    parameters:
      Output:
        parameterType: BOOLEAN
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
