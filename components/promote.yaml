# PIPELINE DEFINITION
# Name: promote
# Description: Registers the model, and moves the alias if it beats the champion.
# Inputs:
#    run: str
# Outputs:
#    metrics: system.Metrics
#    model: system.Model
#    promoted: bool
#    registered: str
#    report: system.HTML
#    summary: system.Markdown
components:
  comp-promote:
    executorLabel: exec-promote
    inputDefinitions:
      parameters:
        run:
          description: The prepared run, after its three evaluations.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        promoted:
          parameterType: BOOLEAN
        registered:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-promote:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - promote
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef promote(\n    run: str, metrics: Output[Metrics], summary: Output[Markdown],\
          \ report: Output[HTML], model: Output[Model]\n) -> NamedTuple(\"Promotion\"\
          , registered=str, promoted=bool):  # type: ignore[valid-type]\n    \"\"\"\
          Registers the model, and moves the alias if it beats the champion.\n\n \
          \   Args:\n        run: The prepared run, after its three evaluations.\n\
          \        metrics: The gain and its interval.\n        summary: The verdict.\n\
          \        report: The run's report.\n        model: Its metadata say where\
          \ the model is. It holds no weights.\n\n    Returns:\n        The model's\
          \ URI in the registry, and whether the alias moved.\n    \"\"\"\n    from\
          \ collections import namedtuple\n    from pathlib import Path\n\n    from\
          \ turncredit.kubeflow import pod\n\n    with pod.entered():\n        from\
          \ turncredit.stages.promote import promote\n        from turncredit.stages.report\
          \ import public_report\n        from turncredit.stages.run import Run\n\n\
          \        opened = Run.open(run)\n        record = promote(opened)\n    \
          \    result = record[\"summary\"]\n        pod.show(opened, {\"promote\"\
          : record | {\"note\": f\"{record['note']}: {result['reason']}\"}}, metrics,\
          \ summary)\n        Path(report.path).write_bytes(public_report(opened,\
          \ result))\n        Path(model.path).write_text(result[\"registered\"])\n\
          \        model.metadata.update(registered=result[\"registered\"], location=result[\"\
          model\"])\n    outputs = {name: result[name] for name in (\"registered\"\
          , \"promoted\")}\n    return namedtuple(\"Promotion\", outputs)(**outputs)\n\
          \n"
        image: turncredit-cpu:0.7.0
pipelineInfo:
  name: promote
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: promote
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: promote
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: promote
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: promote
      parameters:
        promoted:
          valueFromParameter:
            outputParameterKey: promoted
            producerSubtask: promote
        registered:
          valueFromParameter:
            outputParameterKey: registered
            producerSubtask: promote
    tasks:
      promote:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-promote
        inputs:
          parameters:
            run:
              componentInputParameter: run
        taskInfo:
          name: promote
  inputDefinitions:
    parameters:
      run:
        description: The prepared run, after its three evaluations.
        parameterType: STRING
  outputDefinitions:
    artifacts:
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
      summary:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
    parameters:
      promoted:
        parameterType: BOOLEAN
      registered:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
