# PIPELINE DEFINITION
# Name: prepare
# Description: Checks the config and the services, and pins the model, the tasks and the champion.
# Inputs:
#    config: str [Default: 'demo']
#    data: str [Default: '']
#    from_champion: bool [Default: False]
#    goal: str [Default: 'train']
#    gpu_image: str [Default: '']
#    gpus: str [Default: '1']
#    image: str [Default: '']
#    job: str
#    memory: str [Default: '64Gi']
#    method: str [Default: '']
#    model: str [Default: '']
#    model_name: str [Default: '']
#    out: str [Default: '']
#    overrides: str [Default: '']
#    secret: str [Default: 'turncredit-tools']
#    shards: int [Default: 1.0]
#    skip_unchanged: bool [Default: False]
# Outputs:
#    Output: bool
#    arm_shards: list
#    audit_cpus: str
#    audit_gpus: str
#    audit_image: str
#    audit_memory: str
#    audit_selector: dict
#    audit_tolerations: list
#    cpus: str
#    evaluate_shards: list
#    metrics: system.Metrics
#    nodes: str
#    rollout_shards: list
#    run: str
#    screen_rl: bool
#    screen_sft: bool
#    selector: dict
#    shard_gpus: str
#    summary: system.Markdown
#    tolerations: list
#    train_cpus: str
#    train_gpus: str
#    train_image: str
#    train_memory: str
#    train_selector: dict
#    train_tolerations: list
#    warm_start: bool
components:
  comp-prepare:
    executorLabel: exec-prepare
    inputDefinitions:
      parameters:
        config:
          defaultValue: demo
          description: A bundled recipe's name, an s3:// URI of a YAML file, or the
            settings themselves in braces.
          isOptional: true
          parameterType: STRING
        data:
          defaultValue: ''
          description: Replaces the config's env.data.
          isOptional: true
          parameterType: STRING
        from_champion:
          defaultValue: false
          description: Start from the champion, if there is one.
          isOptional: true
          parameterType: BOOLEAN
        goal:
          defaultValue: train
          description: 'What follows: train, study or advise.'
          isOptional: true
          parameterType: STRING
        gpu_image:
          defaultValue: ''
          description: The GPU stages' image.
          isOptional: true
          parameterType: STRING
        gpus:
          defaultValue: '1'
          description: GPUs for a training stage, over all its nodes.
          isOptional: true
          parameterType: STRING
        image:
          defaultValue: ''
          description: The CPU stages' image, in which a TrainJob is launched.
          isOptional: true
          parameterType: STRING
        job:
          description: 'The pipeline run''s id: pass dsl.PIPELINE_JOB_ID_PLACEHOLDER.'
          parameterType: STRING
        memory:
          defaultValue: 64Gi
          description: The memory that a GPU stage requests.
          isOptional: true
          parameterType: STRING
        method:
          defaultValue: ''
          description: The one credit method that this pipeline is for, if there is
            one.
          isOptional: true
          parameterType: STRING
        model:
          defaultValue: ''
          description: Replaces the config's model.
          isOptional: true
          parameterType: STRING
        model_name:
          defaultValue: ''
          description: Replaces the config's mlflow.model_name.
          isOptional: true
          parameterType: STRING
        out:
          defaultValue: ''
          description: Where to store the run. The same place resumes it.
          isOptional: true
          parameterType: STRING
        overrides:
          defaultValue: ''
          description: 'Settings to change, as in: train.steps=50 lora.rank=16'
          isOptional: true
          parameterType: STRING
        secret:
          defaultValue: turncredit-tools
          description: The name of the tools' Secret.
          isOptional: true
          parameterType: STRING
        shards:
          defaultValue: 1.0
          description: Pods for rollout and for each evaluation.
          isOptional: true
          parameterType: NUMBER_INTEGER
        skip_unchanged:
          defaultValue: false
          description: Skip the run if the same data, config and code were tried before.
          isOptional: true
          parameterType: BOOLEAN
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
        arm_shards:
          parameterType: LIST
        audit_cpus:
          parameterType: STRING
        audit_gpus:
          parameterType: STRING
        audit_image:
          parameterType: STRING
        audit_memory:
          parameterType: STRING
        audit_selector:
          parameterType: STRUCT
        audit_tolerations:
          parameterType: LIST
        cpus:
          parameterType: STRING
        evaluate_shards:
          parameterType: LIST
        nodes:
          parameterType: STRING
        rollout_shards:
          parameterType: LIST
        run:
          parameterType: STRING
        screen_rl:
          parameterType: BOOLEAN
        screen_sft:
          parameterType: BOOLEAN
        selector:
          parameterType: STRUCT
        shard_gpus:
          parameterType: STRING
        tolerations:
          parameterType: LIST
        train_cpus:
          parameterType: STRING
        train_gpus:
          parameterType: STRING
        train_image:
          parameterType: STRING
        train_memory:
          parameterType: STRING
        train_selector:
          parameterType: STRUCT
        train_tolerations:
          parameterType: LIST
        warm_start:
          parameterType: BOOLEAN
deploymentSpec:
  executors:
    exec-prepare:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - prepare
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef prepare(\n    metrics: Output[Metrics],\n    summary: Output[Markdown],\n\
          \    job: str,\n    config: str = \"demo\",\n    model: str = \"\",\n  \
          \  data: str = \"\",\n    overrides: str = \"\",\n    model_name: str =\
          \ \"\",\n    from_champion: bool = False,\n    skip_unchanged: bool = False,\n\
          \    gpus: str = \"1\",\n    shards: int = 1,\n    memory: str = \"64Gi\"\
          ,\n    secret: str = \"turncredit-tools\",\n    out: str = \"\",\n    gpu_image:\
          \ str = \"\",\n    image: str = \"\",\n    method: str = \"\",\n    goal:\
          \ str = \"train\",\n) -> NamedTuple(  # type: ignore[valid-type]\n    \"\
          Plan\",\n    run=str,\n    Output=bool,  # whether to train: kfp.local reads\
          \ a condition only from an output of this name\n    warm_start=bool,\n \
          \   screen_sft=bool,\n    screen_rl=bool,\n    rollout_shards=list,\n  \
          \  evaluate_shards=list,\n    arm_shards=list,\n    shard_gpus=str,\n  \
          \  cpus=str,\n    selector=dict,\n    tolerations=list,\n    nodes=str,\n\
          \    train_gpus=str,\n    train_cpus=str,\n    train_memory=str,\n    train_image=str,\n\
          \    train_selector=dict,\n    train_tolerations=list,\n    audit_gpus=str,\n\
          \    audit_cpus=str,\n    audit_memory=str,\n    audit_image=str,\n    audit_selector=dict,\n\
          \    audit_tolerations=list,\n):\n    \"\"\"Checks the config and the services,\
          \ and pins the model, the tasks and the champion.\n\n    Args:\n       \
          \ metrics: How many tasks each set has.\n        summary: What was pinned.\n\
          \        job: The pipeline run's id: pass dsl.PIPELINE_JOB_ID_PLACEHOLDER.\n\
          \        config: A bundled recipe's name, an s3:// URI of a YAML file, or\
          \ the settings themselves in braces.\n        model: Replaces the config's\
          \ model.\n        data: Replaces the config's env.data.\n        overrides:\
          \ Settings to change, as in: train.steps=50 lora.rank=16\n        model_name:\
          \ Replaces the config's mlflow.model_name.\n        from_champion: Start\
          \ from the champion, if there is one.\n        skip_unchanged: Skip the\
          \ run if the same data, config and code were tried before.\n        gpus:\
          \ GPUs for a training stage, over all its nodes.\n        shards: Pods for\
          \ rollout and for each evaluation.\n        memory: The memory that a GPU\
          \ stage requests.\n        secret: The name of the tools' Secret.\n    \
          \    out: Where to store the run. The same place resumes it.\n        gpu_image:\
          \ The GPU stages' image.\n        image: The CPU stages' image, in which\
          \ a TrainJob is launched.\n        method: The one credit method that this\
          \ pipeline is for, if there is one.\n        goal: What follows: train,\
          \ study or advise.\n\n    Returns:\n        The run's URI; whether to train,\
          \ to warm-start and to screen; the shards; and the GPU stages' placement.\n\
          \    \"\"\"\n    from collections import namedtuple\n\n    from turncredit.kubeflow\
          \ import pod\n\n    with pod.entered():\n        from turncredit.errors\
          \ import TurncreditError\n        from turncredit.kubeflow import form,\
          \ nodes\n        from turncredit.sampling.shard import shard_names\n   \
          \     from turncredit.stages.arms import read_plan\n        from turncredit.stages.prepare\
          \ import prepare\n        from turncredit.tracking.results import read_summary\n\
          \        from turncredit.tracking.store import open_store\n\n        form.check_resources(gpus,\
          \ shards, memory, secret)\n        uri = pod.run_uri(out, job)\n       \
          \ fields: dict[str, str | bool] = {\"model\": model, \"env.data\": data,\
          \ \"mlflow.model_name\": model_name}\n        fields |= {\"retrain.from_champion\"\
          : from_champion, \"retrain.skip_unchanged\": skip_unchanged}\n        settings\
          \ = form.form_config(config, overrides, fields, gpus)\n        settings\
          \ = form.for_method(settings, method) if goal == \"train\" else settings\n\
          \        plan = nodes.placement(settings, int(gpus), shards, memory, image,\
          \ gpu_image)\n        if plan[\"nodes\"] and goal == \"study\":\n      \
          \      raise TurncreditError(\"each arm of a study trains on one node; ask\
          \ for fewer GPUs, and unset cluster.queue\")\n        if plan[\"nodes\"\
          ]:\n            from turncredit.kubeflow.cluster import Cluster\n\n    \
          \        Cluster().check()\n        run = prepare(settings, uri, job, gpu_image,\
          \ goal=goal)\n        home = open_store(uri)\n        record = run.record(\"\
          prepare\") if run else {\"note\": f\"skipped: {read_summary(home)['reason']}\"\
          }\n        pod.show(run, {\"prepare\": record}, metrics, summary)\n    \
          \    plan |= {\"run\": uri, \"Output\": bool(run), \"warm_start\": bool(run\
          \ and run.warm_start)}\n        plan |= {f\"screen_{purpose}\": bool(run\
          \ and run.screens(purpose)) for purpose in (\"sft\", \"rl\")}\n        shards\
          \ = plan.pop(\"shards\")\n        plan[\"rollout_shards\"] = shard_names(min(shards,\
          \ settings.first_batch.tasks))\n        plan[\"evaluate_shards\"] = shard_names(min(shards,\
          \ settings.evaluate.tasks))\n        arms = len(study[\"arms\"]) if (study\
          \ := read_plan(home)) else 1\n        plan[\"arm_shards\"] = shard_names(min(arms,\
          \ nodes.arms_at_once(settings, int(gpus), shards)))\n    return namedtuple(\"\
          Plan\", plan)(**plan)\n\n"
        image: turncredit-cpu:0.7.0
pipelineInfo:
  name: prepare
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: prepare
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: prepare
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: prepare
        arm_shards:
          valueFromParameter:
            outputParameterKey: arm_shards
            producerSubtask: prepare
        audit_cpus:
          valueFromParameter:
            outputParameterKey: audit_cpus
            producerSubtask: prepare
        audit_gpus:
          valueFromParameter:
            outputParameterKey: audit_gpus
            producerSubtask: prepare
        audit_image:
          valueFromParameter:
            outputParameterKey: audit_image
            producerSubtask: prepare
        audit_memory:
          valueFromParameter:
            outputParameterKey: audit_memory
            producerSubtask: prepare
        audit_selector:
          valueFromParameter:
            outputParameterKey: audit_selector
            producerSubtask: prepare
        audit_tolerations:
          valueFromParameter:
            outputParameterKey: audit_tolerations
            producerSubtask: prepare
        cpus:
          valueFromParameter:
            outputParameterKey: cpus
            producerSubtask: prepare
        evaluate_shards:
          valueFromParameter:
            outputParameterKey: evaluate_shards
            producerSubtask: prepare
        nodes:
          valueFromParameter:
            outputParameterKey: nodes
            producerSubtask: prepare
        rollout_shards:
          valueFromParameter:
            outputParameterKey: rollout_shards
            producerSubtask: prepare
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: prepare
        screen_rl:
          valueFromParameter:
            outputParameterKey: screen_rl
            producerSubtask: prepare
        screen_sft:
          valueFromParameter:
            outputParameterKey: screen_sft
            producerSubtask: prepare
        selector:
          valueFromParameter:
            outputParameterKey: selector
            producerSubtask: prepare
        shard_gpus:
          valueFromParameter:
            outputParameterKey: shard_gpus
            producerSubtask: prepare
        tolerations:
          valueFromParameter:
            outputParameterKey: tolerations
            producerSubtask: prepare
        train_cpus:
          valueFromParameter:
            outputParameterKey: train_cpus
            producerSubtask: prepare
        train_gpus:
          valueFromParameter:
            outputParameterKey: train_gpus
            producerSubtask: prepare
        train_image:
          valueFromParameter:
            outputParameterKey: train_image
            producerSubtask: prepare
        train_memory:
          valueFromParameter:
            outputParameterKey: train_memory
            producerSubtask: prepare
        train_selector:
          valueFromParameter:
            outputParameterKey: train_selector
            producerSubtask: prepare
        train_tolerations:
          valueFromParameter:
            outputParameterKey: train_tolerations
            producerSubtask: prepare
        warm_start:
          valueFromParameter:
            outputParameterKey: warm_start
            producerSubtask: prepare
    tasks:
      prepare:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-prepare
        inputs:
          parameters:
            config:
              componentInputParameter: config
            data:
              componentInputParameter: data
            from_champion:
              componentInputParameter: from_champion
            goal:
              componentInputParameter: goal
            gpu_image:
              componentInputParameter: gpu_image
            gpus:
              componentInputParameter: gpus
            image:
              componentInputParameter: image
            job:
              componentInputParameter: job
            memory:
              componentInputParameter: memory
            method:
              componentInputParameter: method
            model:
              componentInputParameter: model
            model_name:
              componentInputParameter: model_name
            out:
              componentInputParameter: out
            overrides:
              componentInputParameter: overrides
            secret:
              componentInputParameter: secret
            shards:
              componentInputParameter: shards
            skip_unchanged:
              componentInputParameter: skip_unchanged
        taskInfo:
          name: prepare
  inputDefinitions:
    parameters:
      config:
        defaultValue: demo
        description: A bundled recipe's name, an s3:// URI of a YAML file, or the
          settings themselves in braces.
        isOptional: true
        parameterType: STRING
      data:
        defaultValue: ''
        description: Replaces the config's env.data.
        isOptional: true
        parameterType: STRING
      from_champion:
        defaultValue: false
        description: Start from the champion, if there is one.
        isOptional: true
        parameterType: BOOLEAN
      goal:
        defaultValue: train
        description: 'What follows: train, study or advise.'
        isOptional: true
        parameterType: STRING
      gpu_image:
        defaultValue: ''
        description: The GPU stages' image.
        isOptional: true
        parameterType: STRING
      gpus:
        defaultValue: '1'
        description: GPUs for a training stage, over all its nodes.
        isOptional: true
        parameterType: STRING
      image:
        defaultValue: ''
        description: The CPU stages' image, in which a TrainJob is launched.
        isOptional: true
        parameterType: STRING
      job:
        description: 'The pipeline run''s id: pass dsl.PIPELINE_JOB_ID_PLACEHOLDER.'
        parameterType: STRING
      memory:
        defaultValue: 64Gi
        description: The memory that a GPU stage requests.
        isOptional: true
        parameterType: STRING
      method:
        defaultValue: ''
        description: The one credit method that this pipeline is for, if there is
          one.
        isOptional: true
        parameterType: STRING
      model:
        defaultValue: ''
        description: Replaces the config's model.
        isOptional: true
        parameterType: STRING
      model_name:
        defaultValue: ''
        description: Replaces the config's mlflow.model_name.
        isOptional: true
        parameterType: STRING
      out:
        defaultValue: ''
        description: Where to store the run. The same place resumes it.
        isOptional: true
        parameterType: STRING
      overrides:
        defaultValue: ''
        description: 'Settings to change, as in: train.steps=50 lora.rank=16'
        isOptional: true
        parameterType: STRING
      secret:
        defaultValue: turncredit-tools
        description: The name of the tools' Secret.
        isOptional: true
        parameterType: STRING
      shards:
        defaultValue: 1.0
        description: Pods for rollout and for each evaluation.
        isOptional: true
        parameterType: NUMBER_INTEGER
      skip_unchanged:
        defaultValue: false
        description: Skip the run if the same data, config and code were tried before.
        isOptional: true
        parameterType: BOOLEAN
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
      arm_shards:
        parameterType: LIST
      audit_cpus:
        parameterType: STRING
      audit_gpus:
        parameterType: STRING
      audit_image:
        parameterType: STRING
      audit_memory:
        parameterType: STRING
      audit_selector:
        parameterType: STRUCT
      audit_tolerations:
        parameterType: LIST
      cpus:
        parameterType: STRING
      evaluate_shards:
        parameterType: LIST
      nodes:
        parameterType: STRING
      rollout_shards:
        parameterType: LIST
      run:
        parameterType: STRING
      screen_rl:
        parameterType: BOOLEAN
      screen_sft:
        parameterType: BOOLEAN
      selector:
        parameterType: STRUCT
      shard_gpus:
        parameterType: STRING
      tolerations:
        parameterType: LIST
      train_cpus:
        parameterType: STRING
      train_gpus:
        parameterType: STRING
      train_image:
        parameterType: STRING
      train_memory:
        parameterType: STRING
      train_selector:
        parameterType: STRUCT
      train_tolerations:
        parameterType: LIST
      warm_start:
        parameterType: BOOLEAN
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
