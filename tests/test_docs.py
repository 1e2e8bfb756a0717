import re

import pytest

import jax_sla as sla
from tests.support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_code_blocks_print_what_their_comments_say(page):
    promised = re.findall(r"^print\(.*\)  # (.*)$", code_of(page), re.MULTILINE)
    assert promised
    assert run_python("-c", code_of(page)).stdout.splitlines() == promised


def test_links_resolve():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("module", [sla, sla.dense], ids=["sla", "dense"])
def test_every_public_name_is_in_the_manual(module):
    manual = "".join(page.read_text() for page in PAGES)
    public = {name for name in vars(module) if not name.startswith("_")}
    assert public == set(module.__all__)
    # A name with results before it counts too, as in `x = solve(a, b)`.
    prefix = r"`([\w, ]+ = )?(sla\.)?" + ("" if module is sla else r"(dense\.)?")
    assert [name for name in public if not re.search(rf"{prefix}{name}\b", manual)] == []
