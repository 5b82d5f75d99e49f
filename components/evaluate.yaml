# PIPELINE DEFINITION
# Name: evaluate
# Description: Merges an evaluation.
# Inputs:
#    roles: str
#    run: str
#    shards: list
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      parameters:
        roles:
          description: The same as its shards were given.
          parameterType: STRING
        run:
          description: The prepared run.
          parameterType: STRING
        shards:
          description: The shards that were played.
          parameterType: LIST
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
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(run: str, roles: str, shards: list[str], metrics: Output[Metrics],\
          \ summary: Output[Markdown]) -> None:\n    \"\"\"Merges an evaluation.\n\
          \n    Args:\n        run: The prepared run.\n        roles: The same as\
          \ its shards were given.\n        shards: The shards that were played.\n\
          \        metrics: Success, reward, errors, turns and calls.\n        summary:\
          \ How it went.\n    \"\"\"\n    from turncredit.kubeflow import pod\n\n\
          \    with pod.entered():\n        from turncredit.stages.evaluate import\
          \ evaluate\n        from turncredit.stages.run import Run\n\n        opened\
          \ = Run.open(run)\n        pod.show(opened, {role: evaluate(opened, role,\
          \ shards) for role in roles.split()}, metrics, summary)\n\n"
        image: turncredit-cpu:0.7.0
pipelineInfo:
  name: evaluate
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: evaluate
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: evaluate
    tasks:
      evaluate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-evaluate
        inputs:
          parameters:
            roles:
              componentInputParameter: roles
            run:
              componentInputParameter: run
            shards:
              componentInputParameter: shards
        taskInfo:
          name: evaluate
  inputDefinitions:
    parameters:
      roles:
        description: The same as its shards were given.
        parameterType: STRING
      run:
        description: The prepared run.
        parameterType: STRING
      shards:
        description: The shards that were played.
        parameterType: LIST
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
