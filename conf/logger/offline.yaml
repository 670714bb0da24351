# W&B files in the run's folder. Nothing leaves the machine, and nothing asks for a login.
_target_: oric_lightning.experiment.tracking.Tracker
mode: offline
project: oric-lightning
entity: null
name: null # null is the run folder's name
group: null # null is the sweep's folder, in a sweep
tags: []
images: 0 # how many example images to log
bundle: false # whether to export the bundle and log it
