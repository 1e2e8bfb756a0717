"""Finding, refusing and reporting the GPU extensions, with stand-ins for them and the plugins."""

import importlib.machinery
import sys
import types

import jax
import pytest

from jax_sla._native import gpu
from jax_sla._native.extension import runtime_ffi_version
from tests.support import run_python

each_vendor = pytest.mark.parametrize("maker", gpu.VENDORS, ids=lambda vendor: vendor.platform)


@pytest.fixture
def install(monkeypatch):
    def put(name, present=True, **contents):
        module = types.ModuleType(name)
        vars(module).update(contents, __spec__=importlib.machinery.ModuleSpec(name, None))
        monkeypatch.setitem(sys.modules, name, module if present else None)

    put("nvidia.cu13", __path__=[])
    return put


@pytest.fixture
def registered(monkeypatch):
    targets = []
    monkeypatch.setattr(
        jax.ffi, "register_ffi_target", lambda name, _, platform: targets.append((name, platform))
    )
    return targets


def install_both(install, maker, **changes):
    contents = {"ffi_version": runtime_ffi_version(), "runtime_major": maker.major}
    install(maker.plugin)
    install(maker.extension, handlers=lambda: {"getrf": None}, **contents | changes)


@each_vendor
def test_an_extension_beside_its_plugin_is_registered(install, registered, maker):
    install_both(install, maker)
    assert gpu.load(maker) is None
    assert registered == [(f"jax_sla_{maker.platform}_getrf", maker.platform.upper())]


@each_vendor
@pytest.mark.parametrize("missing", ["plugin", "extension"])
def test_a_missing_part_is_named_with_its_mend(install, registered, maker, missing):
    install_both(install, maker)
    install(getattr(maker, missing), present=False)
    reason = gpu.load(maker)
    assert getattr(maker, missing) in reason
    assert f'pip install ".[{maker.extra}]"' in reason
    assert not registered


@each_vendor
@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"ffi_version": (0, 999)}, "Upgrade jax"), ({"runtime_major": 6}, "for version 6")],
)
def test_a_mismatched_extension_is_refused(install, registered, maker, changes, cause):
    install_both(install, maker, **changes)
    with pytest.warns(RuntimeWarning, match=cause):
        assert cause in gpu.load(maker)
    assert not registered


def test_a_damaged_library_is_named(install, registered, tmp_path):
    cuda = gpu.VENDORS[0]
    install_both(install, cuda)
    install(cuda.wheels, __path__=[tmp_path])
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libcublas.so.13").write_text("not a library")
    with pytest.warns(RuntimeWarning, match="plain JAX"):
        assert "libcublas.so.13" in gpu.load(cuda)
    assert not registered


def test_the_command_reports_each_back_end():
    report = run_python("-m", "jax_sla").stdout
    assert "cpu: loaded" in report
    for platform, obstacle in gpu.OBSTACLES.items():
        assert f"{platform}: {f'not loaded. {obstacle}' if obstacle else 'loaded'}\n" in report


def test_the_gpu_check_fails_without_a_gpu():
    done = run_python("-m", "pytest", "--gpu", __file__, "--co", check=False, JAX_PLATFORMS="cpu")
    assert done.returncode != 0
    assert "no GPU back end is in use" in done.stderr
