import subprocess
import sys

import pytest

from oric_lightning import code_digest as digests

KERNEL = "from oric_lightning.kernels import kernel\n{}\n@kernel()\ndef {}():\n    return {}\n"


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / "edited"


def test_the_digest_follows_every_kind_of_import_and_nothing_else(package):
    def digest():
        digests.code_digest.cache_clear()
        digests._read.cache_clear()
        return digests.code_digest("edited.top")

    (package / "top.py").write_text(
        "import edited.a\nfrom edited import (\n    b,\n)\ndef f():\n    from .c import x\nraise SystemExit"
    )
    for name in ("a", "b", "c", "d", "unused"):
        (package / f"{name}.py").write_text("from . import d\n")
    seen = {digest()}
    for name in ("a", "b", "c", "d", "unused"):
        (package / f"{name}.py").write_text("from . import d\nx = 1")
        assert (digest() in seen) == (name == "unused")
        seen.add(digest())


def test_a_cached_kernel_notices_an_edit_to_its_callee_in_another_file(package):
    (package / "outer.py").write_text(KERNEL.format("from edited.inner import inner", "outer", "inner()"))
    script = (
        f"import sys; sys.path.append({str(package.parent)!r}); from edited.outer import outer; "
        "print(outer(), len(outer.stats.cache_hits))"
    )
    printed = []
    for value in (1, 1, 22):
        (package / "inner.py").write_text(KERNEL.format("", "inner", value))
        printed.append(subprocess.check_output([sys.executable, "-c", script], text=True).strip())
    assert printed == ["1 0", "1 1", "22 0"]
