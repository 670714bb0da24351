# oric serve. docs/server.md describes the settings.
defaults:
  - strong: demo
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

bundle: null # serve this bundle's own strong detector, under its classes
other_detector: false # true answers devices whose bundle was trained with another strong detector
host: 127.0.0.1 # any address but loopback needs a token
port: 8470 # 0 takes a free one
token_file: null # null reads the token from ORIC_TOKEN
batch_size: null # the most frames in one pass; null is one a thread on a CPU, else the detector's own
queue_size: 64 # frames in the server at once; more are refused
max_bytes: 64_000_000
max_pixels: 70_000_000

# The server writes no files, but Hydra insists on a folder that exists.
hydra:
  output_subdir: null
  run:
    dir: /
  help:
    template: |
      Serve the strong detector. Example: oric serve bundle=BUNDLE

      $CONFIG
