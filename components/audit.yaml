# PIPELINE DEFINITION
# Name: audit
# Description: Has ToolAnchor's teachers propose an anchor for each failure in the first batch.
# Inputs:
#    cpus: str [Default: '']
#    gpus: str [Default: '']
#    memory: str [Default: '']
#    run: str
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-audit:
    executorLabel: exec-audit
    inputDefinitions:
      parameters:
        cpus:
          defaultValue: ''
          description: The task's CPU request, if that is a parameter.
          isOptional: true
          parameterType: STRING
        gpus:
          defaultValue: ''
          description: The task's GPU limit, if that is a parameter. Only a local
            teacher needs one.
          isOptional: true
          parameterType: STRING
        memory:
          defaultValue: ''
          description: The task's memory request, if that is a parameter.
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
    exec-audit:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - audit
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef audit(\n    run: str, metrics: Output[Metrics], summary: Output[Markdown],\
          \ gpus: str = \"\", cpus: str = \"\", memory: str = \"\"\n) -> None:\n \
          \   \"\"\"Has ToolAnchor's teachers propose an anchor for each failure in\
          \ the first batch.\n\n    Args:\n        run: The prepared run, after rollout.\n\
          \        metrics: Failures, proposals and the tokens spent.\n        summary:\
          \ Why the other failures led to no proposal.\n        gpus: The task's GPU\
          \ limit, if that is a parameter. Only a local teacher needs one.\n     \
          \   cpus: The task's CPU request, if that is a parameter.\n        memory:\
          \ The task's memory request, if that is a parameter.\n    \"\"\"\n    from\
          \ turncredit.kubeflow import pod\n\n    with pod.entered():\n        from\
          \ turncredit.stages.audit import audit\n        from turncredit.stages.run\
          \ import Run\n\n        opened = Run.open(run)\n        pod.show(opened,\
          \ {\"audit\": audit(opened)}, metrics, summary)\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: audit
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: audit
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: audit
    tasks:
      audit:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-audit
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
          name: audit
  inputDefinitions:
    parameters:
      cpus:
        defaultValue: ''
        description: The task's CPU request, if that is a parameter.
        isOptional: true
        parameterType: STRING
      gpus:
        defaultValue: ''
        description: The task's GPU limit, if that is a parameter. Only a local teacher
          needs one.
        isOptional: true
        parameterType: STRING
      memory:
        defaultValue: ''
        description: The task's memory request, if that is a parameter.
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
