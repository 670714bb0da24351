# Arguments of Lightning's Trainer. The box networks are too small to gain from a GPU.
accelerator: cpu
devices: 1
precision: 32-true
