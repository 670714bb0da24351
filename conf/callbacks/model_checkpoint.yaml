model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  dirpath: ${hydra:runtime.output_dir}/checkpoints
  filename: best # Lightning's own names hold "=", which is awkward in an override
  monitor: holdout/loss
  save_top_k: 1
  save_last: true
