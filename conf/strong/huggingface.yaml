defaults:
  - /weak/huggingface@_here_
