"""Finding, refusing and reporting the GPU extensions, with stand-ins for them and the plugins."""

import importlib.machinery
import re
import sys
import tomllib
import types

import jax
import pytest

from jax_sla._native import gpu
from jax_sla._native.extension import runtime_ffi_version
from tests.support import ROOT, run_python

each_runtime = pytest.mark.parametrize("runtime", gpu.RUNTIMES, ids=lambda each: each.plugin)
CUDA13, CUDA12, ROCM10, ROCM7 = gpu.RUNTIMES


@pytest.fixture
def install(monkeypatch, tmp_path):
    def put(name, present=True, **contents):
        module, spec = types.ModuleType(name), importlib.machinery.ModuleSpec(name, None)
        spec.submodule_search_locations = [tmp_path]
        vars(module).update(contents, __spec__=spec)
        monkeypatch.setitem(sys.modules, name, module if present else None)

    put("nvidia")
    for runtime in gpu.RUNTIMES:
        put(runtime.plugin, present=False)
    return put


@pytest.fixture
def registered(monkeypatch):
    targets = []
    monkeypatch.setattr(
        jax.ffi, "register_ffi_target", lambda name, _, platform: targets.append((name, platform))
    )
    return targets


def install_both(install, runtime, **changes):
    contents = {"ffi_version": runtime_ffi_version(), "hip_major": 7}
    install(runtime.plugin)
    install(runtime.extension, handlers=lambda: {"getrf": None}, **contents | changes)


@each_runtime
def test_an_extension_beside_its_plugin_is_registered(install, registered, runtime):
    install_both(install, runtime)
    assert gpu.load(runtime.platform) is None
    assert registered == [(f"jax_sla_{runtime.platform}_getrf", runtime.platform.upper())]


@each_runtime
@pytest.mark.parametrize("missing", ["plugin", "extension"])
def test_a_missing_part_is_named_with_its_mend(install, registered, runtime, missing):
    install_both(install, runtime)
    install(getattr(runtime, missing), present=False)
    reason = gpu.load(runtime.platform)
    assert (runtime.extension if missing == "extension" else "no plugin") in reason
    assert runtime.command in reason
    assert not registered


@each_runtime
def test_each_command_names_an_extra_that_exists(runtime):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert re.search(r"\[(\w+)\]", runtime.command)[1] in project["optional-dependencies"]


def test_an_extension_for_another_cuda_is_not_used(install, registered):
    install_both(install, CUDA13)
    install(CUDA13.plugin, present=False)
    install(CUDA12.plugin)
    install(CUDA12.extension, present=False)
    assert CUDA12.command in gpu.load("cuda")
    assert not registered


def test_two_plugins_are_refused_only_if_their_extensions_differ(install, registered):
    for runtime in gpu.RUNTIMES:
        install_both(install, runtime)
    assert "pip uninstall" in gpu.load("cuda")
    assert gpu.load("rocm") is None
    assert registered == [("jax_sla_rocm_getrf", "ROCM")]


@pytest.mark.parametrize(
    ("runtime", "changes", "cause"),
    [
        (CUDA13, {"ffi_version": (0, 999)}, "Upgrade jax"),
        (ROCM7, {"ffi_version": (0, 999)}, "Upgrade jax"),
        (ROCM10, {"hip_major": 6}, "for HIP 6"),
    ],
)
def test_a_mismatched_extension_is_refused(install, registered, runtime, changes, cause):
    install_both(install, runtime, **changes)
    with pytest.warns(RuntimeWarning, match=cause):
        assert cause in gpu.load(runtime.platform)
    assert not registered


@pytest.mark.parametrize(("runtime", "folder"), [(CUDA13, "cu13"), (CUDA12, "cublas")])
def test_a_damaged_library_is_named(install, registered, tmp_path, runtime, folder):
    install_both(install, runtime)
    library = tmp_path / folder / "lib" / f"libcublas.so.{runtime.major}"
    library.parent.mkdir(parents=True)
    library.write_text("not a library")
    with pytest.warns(RuntimeWarning, match="plain JAX"):
        assert library.name in gpu.load("cuda")
    assert not registered


def test_the_command_reports_each_back_end():
    report = run_python("-m", "jax_sla").stdout
    assert "cpu: loaded" in report
    assert "attention on Mosaic GPU: " in report
    assert "attention on Triton: " in report
    for platform, obstacle in gpu.OBSTACLES.items():
        assert f"{platform}: {f'not loaded. {obstacle}' if obstacle else 'loaded'}\n" in report


def test_the_gpu_check_fails_without_a_gpu():
    done = run_python("-m", "pytest", "--gpu", __file__, "--co", check=False, JAX_PLATFORMS="cpu")
    assert done.returncode != 0
    assert "no GPU back end is in use" in done.stderr
