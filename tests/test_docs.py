import re
import shlex
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import jax_sla as sla
from jax_sla.interop import flax, lineax
from tests.support import ROOT, assert_close, run_python, tridiagonal

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page, language="python"):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_code_blocks_print_what_their_comments_say(page):
    promised = re.findall(r"^print\(.*\)  # (.*)$", code_of(page), re.MULTILINE)
    assert promised
    assert run_python("-c", code_of(page)).stdout.splitlines() == promised


def test_links_resolve():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_shell_commands_name_what_exists():
    """`.ci/run` installs and makes, and the examples have tests of their own."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = "\n".join(code_of(page, "sh") for page in PAGES).splitlines()
    commands = [words for line in lines if (words := shlex.split(line, comments=True))]
    assert commands
    for words in commands:
        match [word for word in words if not re.match(r"[A-Z_]+=", word)]:
            case ["make", target]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case ["pip", "install", wanted]:
                assert wanted in (".", *(f".[{x}]" for x in project["optional-dependencies"]))
            case ["python", script, *options]:
                flags = {f'"{option}"' for option in options if option.startswith("--")}
                text = (ROOT / script).read_text()
                if "import processes" in text:
                    text += (ROOT / "examples/processes.py").read_text()
                assert flags <= set(re.findall(r'"--[\w-]+"', text))
            case _:
                pytest.fail(f"nothing checks {words}")


@pytest.mark.parametrize("module", [sla, sla.dense, lineax, flax], ids=lambda x: x.__name__)
def test_every_public_name_is_in_a_guide_and_in_the_reference(module):
    reference = ROOT / "docs/api.md"
    guides = "".join(page.read_text() for page in PAGES if page != reference)
    public = {name for name in vars(module) if not name.startswith("_")} - {"interop"}
    assert public == set(module.__all__)
    # A name with results before it counts too, as in `x = solve(a, b)`.
    prefix = r"`([\w, ]+ = )?(sla\.)?" + ("" if module is sla else r"(dense\.)?")
    assert [name for name in public if not re.search(rf"{prefix}{name}\b", guides)] == []
    listed = re.findall(rf"(?:::: {module.__name__}\.|`)(\w+)", reference.read_text())
    assert public - set(listed) == set()


def test_the_manuals_solver_for_jax_fem():
    (code,) = re.findall(
        r"```python\n(def custom_solver.*?)```", (ROOT / "docs/porting.md").read_text(), re.DOTALL
    )
    names, A = {"sla": sla, "scipy": scipy}, scipy.sparse.csr_array(tridiagonal(5, upper=0.5))
    exec(code, names)
    petsc = SimpleNamespace(
        getValuesCSR=lambda: (A.indptr, A.indices, A.data), getSize=lambda: A.shape
    )
    x = names["options"]["custom_solver"](petsc, np.ones(5), None, names["options"])
    assert_close(A @ x, np.ones(5))
