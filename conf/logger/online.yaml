# Uploads the settings, figures, checkpoint and bundle. Images go only with logger.images=N.
mode: online
bundle: true
