# PIPELINE DEFINITION
# Name: compare
# Description: Compares a study's arms.
# Inputs:
#    run: str
# Outputs:
#    metrics: system.Metrics
#    report: system.HTML
#    summary: system.Markdown
components:
  comp-compare:
    executorLabel: exec-compare
    inputDefinitions:
      parameters:
        run:
          description: The study.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-compare:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - compare
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef compare(run: str, metrics: Output[Metrics], summary: Output[Markdown],\
          \ report: Output[HTML]) -> None:\n    \"\"\"Compares a study's arms.\n\n\
          \    Args:\n        run: The study.\n        metrics: Each method's held-out\
          \ success.\n        summary: The paired differences, and the tokens and\
          \ time that each method took.\n        report: The same, with plots.\n \
          \   \"\"\"\n    from pathlib import Path\n\n    from turncredit.kubeflow\
          \ import pod\n\n    with pod.entered():\n        from turncredit.stages.compare\
          \ import conclude_study\n        from turncredit.stages.run import Run\n\
          \n        opened = Run.open(run)\n        pod.show(opened, {\"compare\"\
          : conclude_study(opened)}, metrics, summary)\n        Path(report.path).write_bytes(opened.home.read(\"\
          comparison.html\") or b\"\")\n\n"
        image: turncredit-cpu:0.7.0
pipelineInfo:
  name: compare
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: compare
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: compare
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: compare
    tasks:
      compare:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-compare
        inputs:
          parameters:
            run:
              componentInputParameter: run
        taskInfo:
          name: compare
  inputDefinitions:
    parameters:
      run:
        description: The study.
        parameterType: STRING
  outputDefinitions:
    artifacts:
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
      summary:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
