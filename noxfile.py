"""Every task, written once. They run in the current environment; tox makes a clean one for them."""

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["tests", "lint", "docs"]


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Those on real data need VPCORE_TEST_DATA."""
    session.run("python", "-m", "pytest", *(session.posargs or ["-n", "auto"]))


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the direction of imports."""
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def reference(session: nox.Session) -> None:
    """Rewrite docs/reference, and the example files that the manual shows, from the code."""
    session.run("python", "docs/write_reference.py")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/. A broken link is an error."""
    session.run("zensical", "build", "--clean", "--strict")


@nox.session
def bench(session: nox.Session) -> None:
    """Time every model family against a plain loop. Names of benchmarks after -- pick some."""
    session.run("python", "-m", "benchmarks", *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session
def gpu(session: nox.Session) -> None:
    """Check CUDA against the CPU, and time training on it."""
    session.run("python", "-c", "import torch; assert torch.cuda.is_available(), 'no CUDA device'")
    session.run("python", "-m", "pytest", "-m", "gpu")
    session.notify("bench", ["training"])
