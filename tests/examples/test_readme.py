import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.bundles import shop_columns, write_csv
from tests.support.stack import environment, shared_stack

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_program_runs(tmp_path):
    stack, columns = shared_stack(), shop_columns(4000)
    write_csv(
        tmp_path / "customers.csv", {name: columns[name] for name in ("price", "stock", "region", "churn")}
    )
    program = python_blocks("README.md")[0]
    program = program.replace("http://127.0.0.1:8000", stack.url).replace("127.0.0.1:50051", stack.grpc)
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.stdout.startswith("['yes'] {"), done.stderr


def test_the_readmes_network_is_the_one_that_the_manuals_tests_run():
    assert python_blocks("README.md")[1:] == python_blocks("docs/own-task.md")[:1]


def test_the_optimizers_page_fits_its_line():
    scope = {}
    exec(*python_blocks("docs/optimizers.md"), scope)
    assert scope["model"].weight.item() == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)# ]*)#?([^) ]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
