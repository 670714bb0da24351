# oric serve. docs/server.md describes the settings.
defaults:
  - strong: demo
  - _self_

bundle: null # answer with this bundle's classes, matching the detector's to them by name
host: 127.0.0.1 # any address but loopback needs a token
port: 8470 # 0 takes a free one
token_file: null # null reads the token from ORIC_TOKEN
batch_size: 8 # the most frames in one forward pass
queue_size: 64 # frames in the server at once; more are refused
max_bytes: 64_000_000
max_pixels: 70_000_000
