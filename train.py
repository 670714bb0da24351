"""`oric train`, from a checkout. conf/train.yaml lists the settings."""

import sys

from oric_lightning.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
