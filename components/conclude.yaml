# PIPELINE DEFINITION
# Name: conclude
# Description: The exit task. Marks an unfinished run as failed, and deletes old runs' checkpoints and expired episodes.
# Inputs:
#    goal: str [Default: 'train']
#    job: str
#    out: str [Default: '']
# Outputs:
#    metrics: system.Metrics
#    summary: system.Markdown
components:
  comp-conclude:
    executorLabel: exec-conclude
    inputDefinitions:
      parameters:
        goal:
          defaultValue: train
          description: The same as prepare was given.
          isOptional: true
          parameterType: STRING
        job:
          description: 'The pipeline run''s id: pass dsl.PIPELINE_JOB_ID_PLACEHOLDER.'
          parameterType: STRING
        out:
          defaultValue: ''
          description: The same as prepare was given.
          isOptional: true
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
    exec-conclude:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - conclude
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef conclude(job: str, metrics: Output[Metrics], summary: Output[Markdown],\
          \ out: str = \"\", goal: str = \"train\") -> None:\n    \"\"\"The exit task.\
          \ Marks an unfinished run as failed, and deletes old runs' checkpoints and\
          \ expired episodes.\n\n    Args:\n        job: The pipeline run's id: pass\
          \ dsl.PIPELINE_JOB_ID_PLACEHOLDER.\n        metrics: Whether the run succeeded.\n\
          \        summary: How the run ended.\n        out: The same as prepare was\
          \ given.\n        goal: The same as prepare was given.\n    \"\"\"\n   \
          \ from turncredit.kubeflow import pod\n\n    with pod.entered():\n     \
          \   from turncredit.stages.conclude import conclude\n        from turncredit.stages.expiry\
          \ import expiry_note\n        from turncredit.tracking import links\n\n\
          \        uri = pod.run_uri(out, job)\n        record = conclude(uri, job,\
          \ goal)\n        if links.in_pod() and record.get(\"metrics\") == {\"succeeded\"\
          : 0}:\n            from turncredit.kubeflow.launcher import remove_jobs\n\
          \n            remove_jobs(uri)\n        record[\"note\"] += expiry_note(uri,\
          \ every_run=not out.strip())\n        if not out.strip():\n            from\
          \ turncredit.stages.retention import prune_note\n\n            record[\"\
          note\"] += prune_note(pod.runs_root())\n        pod.show(None, {\"conclude\"\
          : record}, metrics, summary)\n\n"
        image: turncredit-cpu:0.7.0
pipelineInfo:
  name: conclude
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: conclude
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: conclude
    tasks:
      conclude:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-conclude
        inputs:
          parameters:
            goal:
              componentInputParameter: goal
            job:
              componentInputParameter: job
            out:
              componentInputParameter: out
        taskInfo:
          name: conclude
  inputDefinitions:
    parameters:
      goal:
        defaultValue: train
        description: The same as prepare was given.
        isOptional: true
        parameterType: STRING
      job:
        description: 'The pipeline run''s id: pass dsl.PIPELINE_JOB_ID_PLACEHOLDER.'
        parameterType: STRING
      out:
        defaultValue: ''
        description: The same as prepare was given.
        isOptional: true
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
