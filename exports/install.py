"""Install what this bundle needs and this Python lacks: python install.py [PIP OPTIONS]

Packages are looked for by their import names. So a board's own builds, such as onnxruntime-gpu and JetPack's
OpenCV, count, and are left as they are.
"""

from __future__ import annotations

import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec

NEEDS = {"numpy": "numpy>=1.19", "onnxruntime": "onnxruntime>=1.11", "cv2": "opencv-python-headless>=4.5"}


def main(pip_options: list[str]) -> int:
    missing = [requirement for module, requirement in NEEDS.items() if not find_spec(module)]
    if not missing:
        print("Nothing to install.")
        return 0
    # A newer NumPy, which the others would pull in, breaks builds that were made for this one.
    kept = [f"numpy=={import_module('numpy').__version__}"] if find_spec("numpy") else []
    return subprocess.call([sys.executable, "-m", "pip", "install", *pip_options, *missing, *kept])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
