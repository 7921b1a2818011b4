# A graph. For dialogue, also give model.vertices_per_token=0.
#   fairseq-hydra-train --config-dir examples/hydra --config-name dag \
#       task.data=RUN/data-bin checkpoint.save_dir=RUN/dag

# Relative paths mean what they do in the shell, and the log goes beside the checkpoints.
hydra: {job: {chdir: false}, run: {dir: "${checkpoint.save_dir}"}}
# After pip install -e, this name works only in the project's folder: elsewhere give the path.
common: {user_dir: fairseq_mmi_nat}
task: {_name: mmi, data: "???"}
model:
  _name: mmi_dag_tiny
  vertices_per_token: -1  # -1 takes the size from the data
  extra_vertices: -1
  glancing_updates: ${optimization.max_update}
criterion: {_name: mmi_joint, label_smoothing: 0.1}
optimizer: {_name: muon, weight_decay: 0.05}
lr_scheduler: {_name: inverse_sqrt, warmup_updates: 200}
optimization: {lr: [3e-3], max_update: 2000, clip_norm: 1}
dataset: {max_tokens: 1024}
checkpoint: {no_epoch_checkpoints: true}
