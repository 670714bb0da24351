"""`python -m oric_lightning`: the `oric` command, from a checkout or an installed package."""

from oric_lightning.cli.main import main

if __name__ == "__main__":
    main()
