enabled: true # online if you have logged in, else offline
project: ${oc.env:WANDB_PROJECT,kanlab}
entity: ${oc.env:WANDB_ENTITY,null}
group: ${oc.env:WANDB_RUN_GROUP,null} # by default, the name of the run's or sweep's directory
