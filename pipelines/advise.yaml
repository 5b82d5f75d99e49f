# PIPELINE DEFINITION
# Name: turncredit-advise
# Description: Ranks the credit methods by how well they find each turn's true advantage, before any training.
# Inputs:
#    config: str [Default: 'study']
#    data: str [Default: '']
#    from_champion: bool [Default: False]
#    gpu_image: str [Default: 'turncredit-cuda:0.7.0']
#    gpus: str [Default: '1']
#    image: str [Default: 'turncredit-cpu:0.7.0']
#    memory: str [Default: '64Gi']
#    model: str [Default: '']
#    model_name: str [Default: '']
#    out: str [Default: '']
#    overrides: str [Default: '']
#    secret: str [Default: 'turncredit-tools']
#    shards: int [Default: 1.0]
#    skip_unchanged: bool [Default: False]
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
  comp-condition-1:
    dag:
      tasks:
        screen:
          cachingOptions: {}
          componentRef:
            name: comp-screen
          inputs:
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              before:
                runtimeValue:
                  constant: sft
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              cpus:
                componentInputParameter: pipelinechannel--cpus
              gpus:
                componentInputParameter: pipelinechannel--gpus
              memory:
                componentInputParameter: pipelinechannel--memory
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              pipelinechannel--cpus:
                componentInputParameter: pipelinechannel--cpus
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              run:
                componentInputParameter: pipelinechannel--run
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 5
          taskInfo:
            name: screen
    inputDefinitions:
      parameters:
        pipelinechannel--cpus:
          parameterType: STRING
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--memory:
          parameterType: STRING
        pipelinechannel--needed:
          parameterType: BOOLEAN
        pipelinechannel--run:
          parameterType: STRING
        pipelinechannel--secret:
          parameterType: STRING
        pipelinechannel--selector:
          parameterType: STRUCT
        pipelinechannel--tolerations:
          parameterType: LIST
  comp-condition-1-2:
    dag:
      tasks:
        sft:
          cachingOptions: {}
          componentRef:
            name: comp-sft
          inputs:
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
              anchors:
                runtimeValue:
                  constant: false
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              cpus:
                componentInputParameter: pipelinechannel--cpus
              gpus:
                componentInputParameter: pipelinechannel--gpus
              memory:
                componentInputParameter: pipelinechannel--memory
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              nodes:
                componentInputParameter: pipelinechannel--nodes
              pipelinechannel--cpus:
                componentInputParameter: pipelinechannel--cpus
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              run:
                componentInputParameter: pipelinechannel--run
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 5
          taskInfo:
            name: sft
    inputDefinitions:
      parameters:
        pipelinechannel--cpus:
          parameterType: STRING
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--memory:
          parameterType: STRING
        pipelinechannel--needed:
          parameterType: BOOLEAN
        pipelinechannel--nodes:
          parameterType: STRING
        pipelinechannel--run:
          parameterType: STRING
        pipelinechannel--secret:
          parameterType: STRING
        pipelinechannel--selector:
          parameterType: STRUCT
        pipelinechannel--tolerations:
          parameterType: LIST
  comp-condition-1-3:
    dag:
      tasks:
        screen:
          cachingOptions: {}
          componentRef:
            name: comp-screen-2
          inputs:
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              before:
                runtimeValue:
                  constant: rl
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              cpus:
                componentInputParameter: pipelinechannel--cpus
              gpus:
                componentInputParameter: pipelinechannel--gpus
              memory:
                componentInputParameter: pipelinechannel--memory
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              pipelinechannel--cpus:
                componentInputParameter: pipelinechannel--cpus
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              run:
                componentInputParameter: pipelinechannel--run
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 5
          taskInfo:
            name: screen
    inputDefinitions:
      parameters:
        pipelinechannel--cpus:
          parameterType: STRING
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--memory:
          parameterType: STRING
        pipelinechannel--needed:
          parameterType: BOOLEAN
        pipelinechannel--run:
          parameterType: STRING
        pipelinechannel--secret:
          parameterType: STRING
        pipelinechannel--selector:
          parameterType: STRUCT
        pipelinechannel--tolerations:
          parameterType: LIST
  comp-condition-2:
    dag:
      tasks:
        advise:
          cachingOptions: {}
          componentRef:
            name: comp-advise
          dependentTasks:
          - screen-rl
          inputs:
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--prepare-shard_gpus'']}}'
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpu_image'']}}'
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--prepare-cpus'']}}'
              cpus:
                componentInputParameter: pipelinechannel--prepare-cpus
              gpus:
                componentInputParameter: pipelinechannel--prepare-shard_gpus
              memory:
                componentInputParameter: pipelinechannel--memory
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              pipelinechannel--gpu_image:
                componentInputParameter: pipelinechannel--gpu_image
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              pipelinechannel--prepare-cpus:
                componentInputParameter: pipelinechannel--prepare-cpus
              pipelinechannel--prepare-shard_gpus:
                componentInputParameter: pipelinechannel--prepare-shard_gpus
              run:
                componentInputParameter: pipelinechannel--prepare-run
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 5
          taskInfo:
            name: advise
        screen-rl:
          cachingOptions: {}
          componentRef:
            name: comp-screen-rl
          dependentTasks:
          - warm-start
          inputs:
            parameters:
              cpus:
                componentInputParameter: pipelinechannel--prepare-cpus
              gpus:
                componentInputParameter: pipelinechannel--prepare-shard_gpus
              image:
                componentInputParameter: pipelinechannel--gpu_image
              memory:
                componentInputParameter: pipelinechannel--memory
              needed:
                componentInputParameter: pipelinechannel--prepare-screen_rl
              nodes:
                runtimeValue:
                  constant: ''
              run:
                componentInputParameter: pipelinechannel--prepare-run
              secret:
                componentInputParameter: pipelinechannel--secret
              selector:
                componentInputParameter: pipelinechannel--prepare-selector
              tolerations:
                componentInputParameter: pipelinechannel--prepare-tolerations
          taskInfo:
            name: screen-rl
        screen-sft:
          cachingOptions: {}
          componentRef:
            name: comp-screen-sft
          inputs:
            parameters:
              cpus:
                componentInputParameter: pipelinechannel--prepare-cpus
              gpus:
                componentInputParameter: pipelinechannel--prepare-shard_gpus
              image:
                componentInputParameter: pipelinechannel--gpu_image
              memory:
                componentInputParameter: pipelinechannel--memory
              needed:
                componentInputParameter: pipelinechannel--prepare-screen_sft
              nodes:
                runtimeValue:
                  constant: ''
              run:
                componentInputParameter: pipelinechannel--prepare-run
              secret:
                componentInputParameter: pipelinechannel--secret
              selector:
                componentInputParameter: pipelinechannel--prepare-selector
              tolerations:
                componentInputParameter: pipelinechannel--prepare-tolerations
          taskInfo:
            name: screen-sft
        warm-start:
          cachingOptions: {}
          componentRef:
            name: comp-warm-start
          dependentTasks:
          - screen-sft
          inputs:
            parameters:
              cpus:
                componentInputParameter: pipelinechannel--prepare-train_cpus
              gpus:
                componentInputParameter: pipelinechannel--prepare-train_gpus
              image:
                componentInputParameter: pipelinechannel--prepare-train_image
              memory:
                componentInputParameter: pipelinechannel--prepare-train_memory
              needed:
                componentInputParameter: pipelinechannel--prepare-warm_start
              nodes:
                componentInputParameter: pipelinechannel--prepare-nodes
              run:
                componentInputParameter: pipelinechannel--prepare-run
              secret:
                componentInputParameter: pipelinechannel--secret
              selector:
                componentInputParameter: pipelinechannel--prepare-train_selector
              tolerations:
                componentInputParameter: pipelinechannel--prepare-train_tolerations
          taskInfo:
            name: warm-start
    inputDefinitions:
      parameters:
        pipelinechannel--gpu_image:
          parameterType: STRING
        pipelinechannel--memory:
          parameterType: STRING
        pipelinechannel--prepare-Output:
          parameterType: BOOLEAN
        pipelinechannel--prepare-cpus:
          parameterType: STRING
        pipelinechannel--prepare-nodes:
          parameterType: STRING
        pipelinechannel--prepare-run:
          parameterType: STRING
        pipelinechannel--prepare-screen_rl:
          parameterType: BOOLEAN
        pipelinechannel--prepare-screen_sft:
          parameterType: BOOLEAN
        pipelinechannel--prepare-selector:
          parameterType: STRUCT
        pipelinechannel--prepare-shard_gpus:
          parameterType: STRING
        pipelinechannel--prepare-tolerations:
          parameterType: LIST
        pipelinechannel--prepare-train_cpus:
          parameterType: STRING
        pipelinechannel--prepare-train_gpus:
          parameterType: STRING
        pipelinechannel--prepare-train_image:
          parameterType: STRING
        pipelinechannel--prepare-train_memory:
          parameterType: STRING
        pipelinechannel--prepare-train_selector:
          parameterType: STRUCT
        pipelinechannel--prepare-train_tolerations:
          parameterType: LIST
        pipelinechannel--prepare-warm_start:
          parameterType: BOOLEAN
        pipelinechannel--secret:
          parameterType: STRING
  comp-exit-handler-1:
    dag:
      tasks:
        condition-2:
          componentRef:
            name: comp-condition-2
          dependentTasks:
          - prepare
          inputs:
            parameters:
              pipelinechannel--gpu_image:
                componentInputParameter: pipelinechannel--gpu_image
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              pipelinechannel--prepare-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: prepare
              pipelinechannel--prepare-cpus:
                taskOutputParameter:
                  outputParameterKey: cpus
                  producerTask: prepare
              pipelinechannel--prepare-nodes:
                taskOutputParameter:
                  outputParameterKey: nodes
                  producerTask: prepare
              pipelinechannel--prepare-run:
                taskOutputParameter:
                  outputParameterKey: run
                  producerTask: prepare
              pipelinechannel--prepare-screen_rl:
                taskOutputParameter:
                  outputParameterKey: screen_rl
                  producerTask: prepare
              pipelinechannel--prepare-screen_sft:
                taskOutputParameter:
                  outputParameterKey: screen_sft
                  producerTask: prepare
              pipelinechannel--prepare-selector:
                taskOutputParameter:
                  outputParameterKey: selector
                  producerTask: prepare
              pipelinechannel--prepare-shard_gpus:
                taskOutputParameter:
                  outputParameterKey: shard_gpus
                  producerTask: prepare
              pipelinechannel--prepare-tolerations:
                taskOutputParameter:
                  outputParameterKey: tolerations
                  producerTask: prepare
              pipelinechannel--prepare-train_cpus:
                taskOutputParameter:
                  outputParameterKey: train_cpus
                  producerTask: prepare
              pipelinechannel--prepare-train_gpus:
                taskOutputParameter:
                  outputParameterKey: train_gpus
                  producerTask: prepare
              pipelinechannel--prepare-train_image:
                taskOutputParameter:
                  outputParameterKey: train_image
                  producerTask: prepare
              pipelinechannel--prepare-train_memory:
                taskOutputParameter:
                  outputParameterKey: train_memory
                  producerTask: prepare
              pipelinechannel--prepare-train_selector:
                taskOutputParameter:
                  outputParameterKey: train_selector
                  producerTask: prepare
              pipelinechannel--prepare-train_tolerations:
                taskOutputParameter:
                  outputParameterKey: train_tolerations
                  producerTask: prepare
              pipelinechannel--prepare-warm_start:
                taskOutputParameter:
                  outputParameterKey: warm_start
                  producerTask: prepare
              pipelinechannel--secret:
                componentInputParameter: pipelinechannel--secret
          taskInfo:
            name: train
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--prepare-Output']
              == true
        prepare:
          cachingOptions: {}
          componentRef:
            name: comp-prepare
          inputs:
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              config:
                componentInputParameter: pipelinechannel--config
              data:
                componentInputParameter: pipelinechannel--data
              from_champion:
                componentInputParameter: pipelinechannel--from_champion
              goal:
                runtimeValue:
                  constant: advise
              gpu_image:
                componentInputParameter: pipelinechannel--gpu_image
              gpus:
                componentInputParameter: pipelinechannel--gpus
              image:
                componentInputParameter: pipelinechannel--image
              job:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              memory:
                componentInputParameter: pipelinechannel--memory
              method:
                runtimeValue:
                  constant: ''
              model:
                componentInputParameter: pipelinechannel--model
              model_name:
                componentInputParameter: pipelinechannel--model_name
              out:
                componentInputParameter: pipelinechannel--out
              overrides:
                componentInputParameter: pipelinechannel--overrides
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              secret:
                componentInputParameter: pipelinechannel--secret
              shards:
                componentInputParameter: pipelinechannel--shards
              skip_unchanged:
                componentInputParameter: pipelinechannel--skip_unchanged
          taskInfo:
            name: prepare
    inputDefinitions:
      parameters:
        pipelinechannel--config:
          parameterType: STRING
        pipelinechannel--data:
          parameterType: STRING
        pipelinechannel--from_champion:
          parameterType: BOOLEAN
        pipelinechannel--gpu_image:
          parameterType: STRING
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--memory:
          parameterType: STRING
        pipelinechannel--model:
          parameterType: STRING
        pipelinechannel--model_name:
          parameterType: STRING
        pipelinechannel--out:
          parameterType: STRING
        pipelinechannel--overrides:
          parameterType: STRING
        pipelinechannel--secret:
          parameterType: STRING
        pipelinechannel--shards:
          parameterType: NUMBER_INTEGER
        pipelinechannel--skip_unchanged:
          parameterType: BOOLEAN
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
  comp-screen:
    executorLabel: exec-screen
    inputDefinitions:
      parameters:
        before:
          defaultValue: rl
          description: sft for the first of those, and rl for the second, which follows
            the warm start.
          isOptional: true
          parameterType: STRING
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
          description: The prepared run.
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
  comp-screen-2:
    executorLabel: exec-screen-2
    inputDefinitions:
      parameters:
        before:
          defaultValue: rl
          description: sft for the first of those, and rl for the second, which follows
            the warm start.
          isOptional: true
          parameterType: STRING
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
          description: The prepared run.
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
  comp-screen-rl:
    dag:
      tasks:
        condition-1:
          componentRef:
            name: comp-condition-1-3
          inputs:
            parameters:
              pipelinechannel--cpus:
                componentInputParameter: cpus
              pipelinechannel--gpus:
                componentInputParameter: gpus
              pipelinechannel--image:
                componentInputParameter: image
              pipelinechannel--memory:
                componentInputParameter: memory
              pipelinechannel--needed:
                componentInputParameter: needed
              pipelinechannel--run:
                componentInputParameter: run
              pipelinechannel--secret:
                componentInputParameter: secret
              pipelinechannel--selector:
                componentInputParameter: selector
              pipelinechannel--tolerations:
                componentInputParameter: tolerations
          taskInfo:
            name: if-needed
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--needed'] == true
    inputDefinitions:
      parameters:
        cpus:
          parameterType: STRING
        gpus:
          parameterType: STRING
        image:
          parameterType: STRING
        memory:
          parameterType: STRING
        needed:
          parameterType: BOOLEAN
        nodes:
          parameterType: STRING
        run:
          parameterType: STRING
        secret:
          parameterType: STRING
        selector:
          parameterType: STRUCT
        tolerations:
          parameterType: LIST
  comp-screen-sft:
    dag:
      tasks:
        condition-1:
          componentRef:
            name: comp-condition-1
          inputs:
            parameters:
              pipelinechannel--cpus:
                componentInputParameter: cpus
              pipelinechannel--gpus:
                componentInputParameter: gpus
              pipelinechannel--image:
                componentInputParameter: image
              pipelinechannel--memory:
                componentInputParameter: memory
              pipelinechannel--needed:
                componentInputParameter: needed
              pipelinechannel--run:
                componentInputParameter: run
              pipelinechannel--secret:
                componentInputParameter: secret
              pipelinechannel--selector:
                componentInputParameter: selector
              pipelinechannel--tolerations:
                componentInputParameter: tolerations
          taskInfo:
            name: if-needed
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--needed'] == true
    inputDefinitions:
      parameters:
        cpus:
          parameterType: STRING
        gpus:
          parameterType: STRING
        image:
          parameterType: STRING
        memory:
          parameterType: STRING
        needed:
          parameterType: BOOLEAN
        nodes:
          parameterType: STRING
        run:
          parameterType: STRING
        secret:
          parameterType: STRING
        selector:
          parameterType: STRUCT
        tolerations:
          parameterType: LIST
  comp-sft:
    executorLabel: exec-sft
    inputDefinitions:
      parameters:
        anchors:
          defaultValue: false
          description: Train on the anchors that verify kept, and on no other turn.
          isOptional: true
          parameterType: BOOLEAN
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
        nodes:
          defaultValue: ''
          description: Prepare's nodes. If there are any, this task only launches
            a TrainJob on them, and follows it.
          isOptional: true
          parameterType: STRING
        run:
          description: The prepared run.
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
  comp-warm-start:
    dag:
      tasks:
        condition-1:
          componentRef:
            name: comp-condition-1-2
          inputs:
            parameters:
              pipelinechannel--cpus:
                componentInputParameter: cpus
              pipelinechannel--gpus:
                componentInputParameter: gpus
              pipelinechannel--image:
                componentInputParameter: image
              pipelinechannel--memory:
                componentInputParameter: memory
              pipelinechannel--needed:
                componentInputParameter: needed
              pipelinechannel--nodes:
                componentInputParameter: nodes
              pipelinechannel--run:
                componentInputParameter: run
              pipelinechannel--secret:
                componentInputParameter: secret
              pipelinechannel--selector:
                componentInputParameter: selector
              pipelinechannel--tolerations:
                componentInputParameter: tolerations
          taskInfo:
            name: if-needed
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--needed'] == true
    inputDefinitions:
      parameters:
        cpus:
          parameterType: STRING
        gpus:
          parameterType: STRING
        image:
          parameterType: STRING
        memory:
          parameterType: STRING
        needed:
          parameterType: BOOLEAN
        nodes:
          parameterType: STRING
        run:
          parameterType: STRING
        secret:
          parameterType: STRING
        selector:
          parameterType: STRUCT
        tolerations:
          parameterType: LIST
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
        image: '{{$.inputs.parameters[''pipelinechannel--gpu_image'']}}'
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--prepare-shard_gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--prepare-cpus'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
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
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuRequest: 0.25
          memoryRequest: 2.147483648
          resourceCpuRequest: 250m
          resourceMemoryRequest: 2Gi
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
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuRequest: 0.25
          memoryRequest: 2.147483648
          resourceCpuRequest: 250m
          resourceMemoryRequest: 2Gi
    exec-screen:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - screen
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef screen(\n    run: str,\n    metrics: Output[Metrics],\n    summary:\
          \ Output[Markdown],\n    before: str = \"rl\",\n    gpus: str = \"\",\n\
          \    cpus: str = \"\",\n    memory: str = \"\",\n) -> None:\n    \"\"\"\
          Drops the warm-start samples whose calls fail or are not needed, or the\
          \ tasks that are already always solved.\n\n    Args:\n        run: The prepared\
          \ run.\n        before: sft for the first of those, and rl for the second,\
          \ which follows the warm start.\n        metrics: How many it kept, and\
          \ how many it dropped for each reason.\n        summary: The same, in words.\n\
          \        gpus: The task's GPU limit, if that is a parameter.\n        cpus:\
          \ The task's CPU request, if that is a parameter.\n        memory: The task's\
          \ memory request, if that is a parameter.\n    \"\"\"\n    from turncredit.kubeflow\
          \ import pod\n\n    with pod.entered():\n        from turncredit.stages.run\
          \ import Run\n        from turncredit.stages.screen import screen\n\n  \
          \      opened = Run.open(run)\n        pod.show(opened, {f\"screen-{before}\"\
          : screen(opened, before)}, metrics, summary)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
    exec-screen-2:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - screen
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef screen(\n    run: str,\n    metrics: Output[Metrics],\n    summary:\
          \ Output[Markdown],\n    before: str = \"rl\",\n    gpus: str = \"\",\n\
          \    cpus: str = \"\",\n    memory: str = \"\",\n) -> None:\n    \"\"\"\
          Drops the warm-start samples whose calls fail or are not needed, or the\
          \ tasks that are already always solved.\n\n    Args:\n        run: The prepared\
          \ run.\n        before: sft for the first of those, and rl for the second,\
          \ which follows the warm start.\n        metrics: How many it kept, and\
          \ how many it dropped for each reason.\n        summary: The same, in words.\n\
          \        gpus: The task's GPU limit, if that is a parameter.\n        cpus:\
          \ The task's CPU request, if that is a parameter.\n        memory: The task's\
          \ memory request, if that is a parameter.\n    \"\"\"\n    from turncredit.kubeflow\
          \ import pod\n\n    with pod.entered():\n        from turncredit.stages.run\
          \ import Run\n        from turncredit.stages.screen import screen\n\n  \
          \      opened = Run.open(run)\n        pod.show(opened, {f\"screen-{before}\"\
          : screen(opened, before)}, metrics, summary)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
    exec-sft:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - sft
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef sft(\n    run: str,\n    metrics: Output[Metrics],\n    summary:\
          \ Output[Markdown],\n    gpus: str = \"\",\n    cpus: str = \"\",\n    memory:\
          \ str = \"\",\n    nodes: str = \"\",\n    anchors: bool = False,\n) ->\
          \ None:\n    \"\"\"Warm-starts the model on demonstrations, or trains it\
          \ on ToolAnchor's anchors.\n\n    Args:\n        run: The prepared run.\n\
          \        metrics: Those of the last step.\n        summary: How it went.\n\
          \        gpus: The task's GPU limit, if that is a parameter.\n        cpus:\
          \ The task's CPU request, if that is a parameter.\n        memory: The task's\
          \ memory request, if that is a parameter.\n        nodes: Prepare's nodes.\
          \ If there are any, this task only launches a TrainJob on them, and follows\
          \ it.\n        anchors: Train on the anchors that verify kept, and on no\
          \ other turn.\n    \"\"\"\n    from turncredit.kubeflow import pod\n\n \
          \   with pod.entered():\n        from turncredit.stages.anchor_sft import\
          \ anchor_sft\n        from turncredit.stages.run import Run\n        from\
          \ turncredit.stages.sft import sft\n\n        opened = Run.open(run)\n \
          \       stage, train = (\"anchor-sft\", anchor_sft) if anchors else (\"\
          sft\", sft)\n        due = opened.has_anchors if anchors else opened.warm_start\n\
          \        if nodes and due:\n            from turncredit.kubeflow.launcher\
          \ import on_nodes\n\n            on_nodes(opened, stage, nodes)\n      \
          \  pod.show(opened, {stage: train(opened)}, metrics, summary)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
pipelineInfo:
  description: Ranks the credit methods by how well they find each turn's true advantage,
    before any training.
  name: turncredit-advise
root:
  dag:
    tasks:
      conclude:
        cachingOptions: {}
        componentRef:
          name: comp-conclude
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            goal:
              runtimeValue:
                constant: advise
            job:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            out:
              componentInputParameter: out
            pipelinechannel--image:
              componentInputParameter: image
        taskInfo:
          name: conclude
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--config:
              componentInputParameter: config
            pipelinechannel--data:
              componentInputParameter: data
            pipelinechannel--from_champion:
              componentInputParameter: from_champion
            pipelinechannel--gpu_image:
              componentInputParameter: gpu_image
            pipelinechannel--gpus:
              componentInputParameter: gpus
            pipelinechannel--image:
              componentInputParameter: image
            pipelinechannel--memory:
              componentInputParameter: memory
            pipelinechannel--model:
              componentInputParameter: model
            pipelinechannel--model_name:
              componentInputParameter: model_name
            pipelinechannel--out:
              componentInputParameter: out
            pipelinechannel--overrides:
              componentInputParameter: overrides
            pipelinechannel--secret:
              componentInputParameter: secret
            pipelinechannel--shards:
              componentInputParameter: shards
            pipelinechannel--skip_unchanged:
              componentInputParameter: skip_unchanged
        taskInfo:
          name: run
  inputDefinitions:
    parameters:
      config:
        defaultValue: study
        description: A bundled recipe's name, or the s3:// URI of a YAML file.
        isOptional: true
        parameterType: STRING
      data:
        defaultValue: ''
        description: The s3:// URI of a file or a prefix of tasks. Empty takes the
          config's.
        isOptional: true
        parameterType: STRING
      from_champion:
        defaultValue: false
        description: Start from that name's champion, if there is one. Set it for
          a recurring run.
        isOptional: true
        parameterType: BOOLEAN
      gpu_image:
        defaultValue: turncredit-cuda:0.7.0
        description: The image for GPU stages.
        isOptional: true
        parameterType: STRING
      gpus:
        defaultValue: '1'
        description: GPUs for a training stage; more than a node has make it a TrainJob.
          0 runs everything on CPU nodes.
        isOptional: true
        parameterType: STRING
      image:
        defaultValue: turncredit-cpu:0.7.0
        description: The image for CPU stages.
        isOptional: true
        parameterType: STRING
      memory:
        defaultValue: 64Gi
        description: The memory that each GPU stage requests.
        isOptional: true
        parameterType: STRING
      model:
        defaultValue: ''
        description: A hub name, an s3:// URI or models:/NAME@ALIAS. Empty takes the
          config's.
        isOptional: true
        parameterType: STRING
      model_name:
        defaultValue: ''
        description: The name to register the model under. Empty takes the config's.
        isOptional: true
        parameterType: STRING
      out:
        defaultValue: ''
        description: The s3:// URI of an earlier run, to resume it. Empty starts a
          new one.
        isOptional: true
        parameterType: STRING
      overrides:
        defaultValue: ''
        description: 'Settings to change, as in: train.steps=50 lora.rank=16'
        isOptional: true
        parameterType: STRING
      secret:
        defaultValue: turncredit-tools
        description: A Secret whose keys your tools get as variables. Not empty, and
          with no dot in its name.
        isOptional: true
        parameterType: STRING
      shards:
        defaultValue: 1.0
        description: Pods for rollout and each evaluation, each with one GPU or vLLM
          replica; or a study's arms at once.
        isOptional: true
        parameterType: NUMBER_INTEGER
      skip_unchanged:
        defaultValue: false
        description: Skip the run if the same data, config and code were tried before.
        isOptional: true
        parameterType: BOOLEAN
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-advise:
          configMapAsVolume:
          - configMapName: turncredit-settings
            configMapNameParameter:
              runtimeValue:
                constant: turncredit-settings
            mountPath: /etc/turncredit/settings
            optional: true
          emptyDirMounts:
          - mountPath: /cache
            volumeName: model-cache
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 16Gi
            volumeName: shm
          nodeSelector:
            nodeSelectorJson:
              componentInputParameter: pipelinechannel--prepare-selector
          podMetadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            labels:
              app.kubernetes.io/name: turncredit
          secretAsVolume:
          - mountPath: /etc/turncredit/credentials
            optional: true
            secretName: turncredit-credentials
            secretNameParameter:
              runtimeValue:
                constant: turncredit-credentials
          - mountPath: /etc/turncredit/tools
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--secret
          securityContext:
            runAsNonRoot: true
          tolerations:
          - tolerationJson:
              componentInputParameter: pipelinechannel--prepare-tolerations
        exec-conclude:
          configMapAsVolume:
          - configMapName: turncredit-settings
            configMapNameParameter:
              runtimeValue:
                constant: turncredit-settings
            mountPath: /etc/turncredit/settings
            optional: true
          emptyDirMounts:
          - mountPath: /cache
            volumeName: model-cache
          podMetadata:
            labels:
              app.kubernetes.io/name: turncredit
          secretAsVolume:
          - mountPath: /etc/turncredit/credentials
            optional: true
            secretName: turncredit-credentials
            secretNameParameter:
              runtimeValue:
                constant: turncredit-credentials
          securityContext:
            runAsNonRoot: true
        exec-prepare:
          configMapAsVolume:
          - configMapName: turncredit-settings
            configMapNameParameter:
              runtimeValue:
                constant: turncredit-settings
            mountPath: /etc/turncredit/settings
            optional: true
          emptyDirMounts:
          - mountPath: /cache
            volumeName: model-cache
          podMetadata:
            labels:
              app.kubernetes.io/name: turncredit
          secretAsVolume:
          - mountPath: /etc/turncredit/credentials
            optional: true
            secretName: turncredit-credentials
            secretNameParameter:
              runtimeValue:
                constant: turncredit-credentials
          - mountPath: /etc/turncredit/tools
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--secret
          securityContext:
            runAsNonRoot: true
        exec-screen:
          configMapAsVolume:
          - configMapName: turncredit-settings
            configMapNameParameter:
              runtimeValue:
                constant: turncredit-settings
            mountPath: /etc/turncredit/settings
            optional: true
          emptyDirMounts:
          - mountPath: /cache
            volumeName: model-cache
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 16Gi
            volumeName: shm
          nodeSelector:
            nodeSelectorJson:
              componentInputParameter: pipelinechannel--selector
          podMetadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            labels:
              app.kubernetes.io/name: turncredit
          secretAsVolume:
          - mountPath: /etc/turncredit/credentials
            optional: true
            secretName: turncredit-credentials
            secretNameParameter:
              runtimeValue:
                constant: turncredit-credentials
          - mountPath: /etc/turncredit/tools
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--secret
          securityContext:
            runAsNonRoot: true
          tolerations:
          - tolerationJson:
              componentInputParameter: pipelinechannel--tolerations
        exec-screen-2:
          configMapAsVolume:
          - configMapName: turncredit-settings
            configMapNameParameter:
              runtimeValue:
                constant: turncredit-settings
            mountPath: /etc/turncredit/settings
            optional: true
          emptyDirMounts:
          - mountPath: /cache
            volumeName: model-cache
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 16Gi
            volumeName: shm
          nodeSelector:
            nodeSelectorJson:
              componentInputParameter: pipelinechannel--selector
          podMetadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            labels:
              app.kubernetes.io/name: turncredit
          secretAsVolume:
          - mountPath: /etc/turncredit/credentials
            optional: true
            secretName: turncredit-credentials
            secretNameParameter:
              runtimeValue:
                constant: turncredit-credentials
          - mountPath: /etc/turncredit/tools
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--secret
          securityContext:
            runAsNonRoot: true
          tolerations:
          - tolerationJson:
              componentInputParameter: pipelinechannel--tolerations
        exec-sft:
          configMapAsVolume:
          - configMapName: turncredit-settings
            configMapNameParameter:
              runtimeValue:
                constant: turncredit-settings
            mountPath: /etc/turncredit/settings
            optional: true
          emptyDirMounts:
          - mountPath: /cache
            volumeName: model-cache
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 16Gi
            volumeName: shm
          nodeSelector:
            nodeSelectorJson:
              componentInputParameter: pipelinechannel--selector
          podMetadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            labels:
              app.kubernetes.io/name: turncredit
          secretAsVolume:
          - mountPath: /etc/turncredit/credentials
            optional: true
            secretName: turncredit-credentials
            secretNameParameter:
              runtimeValue:
                constant: turncredit-credentials
          - mountPath: /etc/turncredit/tools
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--secret
          securityContext:
            runAsNonRoot: true
          tolerations:
          - tolerationJson:
              componentInputParameter: pipelinechannel--tolerations
