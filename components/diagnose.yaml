# PIPELINE DEFINITION
# Name: diagnose
# Description: Finds the turn that Critical-State RL should train, by nested sampling.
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
  comp-diagnose:
    executorLabel: exec-diagnose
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
      parameters:
        Output:
          parameterType: BOOLEAN
deploymentSpec:
  executors:
    exec-diagnose:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - diagnose
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef diagnose(\n    run: str, metrics: Output[Metrics], summary: Output[Markdown],\
          \ gpus: str = \"\", cpus: str = \"\", memory: str = \"\"\n) -> bool:\n \
          \   \"\"\"Finds the turn that Critical-State RL should train, by nested\
          \ sampling.\n\n    Args:\n        run: The prepared run, after rollout.\n\
          \        metrics: Each candidate's trainability and headroom, and the samples\
          \ used.\n        summary: Which turn to train, and why.\n        gpus: The\
          \ task's GPU limit, if that is a parameter.\n        cpus: The task's CPU\
          \ request, if that is a parameter.\n        memory: The task's memory request,\
          \ if that is a parameter.\n\n    Returns:\n        Whether there is a turn\
          \ to train.\n    \"\"\"\n    from turncredit.kubeflow import pod\n\n   \
          \ with pod.entered():\n        from turncredit.stages.diagnose import diagnose\n\
          \        from turncredit.stages.run import Run\n\n        record = diagnose(opened\
          \ := Run.open(run))\n        pod.show(opened, {\"diagnose\": record}, metrics,\
          \ summary)\n    return bool(record[\"turn\"])\n\n"
        image: turncredit-cuda:0.7.0
pipelineInfo:
  name: diagnose
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: diagnose
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: diagnose
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: diagnose
    tasks:
      diagnose:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-diagnose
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
          name: diagnose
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
    parameters:
      Output:
        parameterType: BOOLEAN
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
