# One GPU with mixed precision, for the estimators that read maps.
accelerator: gpu
devices: 1
precision: 16-mixed # or bf16-mixed
