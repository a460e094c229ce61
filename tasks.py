"""Installs, demonstrates and tests this checkout, on any system: `python3 tasks.py demo`.

Each task first makes `.venv` and installs into it what the task needs. This file uses only the standard library.
"""

import argparse
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROJECT_FILE = ROOT / "pyproject.toml"
LOCK_FILE = ROOT / "requirements-lock.txt"
GECKODRIVER = VENV / "geckodriver"

# Empty files, whose times say when each set of packages was last installed.
INSTALLED = VENV / "installed"
INSTALLED_FOR_TESTS = VENV / "installed-for-tests"

OLDEST_PYTHON = (3, 11)
WITH_TEST_TOOLS = ".[dev,ray]"
NO_TELEMETRY = {"DAGSTER_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def install() -> None:
    """Installs the package."""
    if is_outdated(INSTALLED, PROJECT_FILE):
        pip_install(VENV, "--editable", ".")
        INSTALLED.touch()


def demo() -> None:
    """Runs the whole pipeline on sample images."""
    install()
    run(program("curation"), "demo")


def lint() -> None:
    """Checks the style, the types and the layers."""
    install_for_tests()
    run(program("ruff"), "check", ".")
    run(program("ruff"), "format", "--check", ".")
    run(program("mypy"))
    run(program("lint-imports"))


def test() -> None:
    """Runs lint and every test."""
    lint()
    run_pytest("--durations", "10")


def test_quick() -> None:
    """Runs the tests that are not marked slow."""
    install_for_tests()
    run_pytest("-m", "not slow")


def lock() -> None:
    """Records the newest versions that pyproject.toml allows."""
    scratch = ROOT / "build" / "lock"  # an environment that holds nothing else
    shutil.rmtree(scratch, ignore_errors=True)
    pip_install(scratch, "--no-compile", "--editable", WITH_TEST_TOOLS)
    listing = ["-m", "pip", "list", "--format", "freeze", "--exclude-editable", "--exclude", "pip"]
    LOCK_FILE.write_bytes(subprocess.check_output([program("python", scratch), *listing]))
    shutil.rmtree(scratch)


TASKS = {task.__name__.replace("_", "-"): task for task in (install, demo, lint, test, test_quick, lock)}


def install_for_tests() -> None:
    """Installs the package and the test tools, in the versions of the lock file."""
    if is_outdated(INSTALLED_FOR_TESTS, PROJECT_FILE, LOCK_FILE):
        pip_install(VENV, "--constraint", LOCK_FILE.name, "--editable", WITH_TEST_TOOLS)
        install_browsers()
        INSTALLED_FOR_TESTS.touch()
        INSTALLED.touch()


def install_browsers() -> None:
    """Installs Chromium, Firefox and their drivers where it can. The tests in a missing browser are skipped."""
    has_firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    if not (shutil.which("chromedriver") and has_firefox):
        if sys.platform == "linux" and shutil.which("apt-get") and os.geteuid() == 0:
            run("apt-get", "update", "-qq")
            packages = ("chromium", "chromium-driver", "firefox-esr")
            run("apt-get", "install", "-y", "-qq", *packages, DEBIAN_FRONTEND="noninteractive")
        else:
            print("To run the browser tests, install Chromium, chromedriver and Firefox.")
    if not (shutil.which("geckodriver") or GECKODRIVER.exists()):
        if shutil.which("micromamba"):  # Debian has no package of Firefox's driver
            run("micromamba", "create", "-y", "-q", "-p", str(GECKODRIVER), "-c", "conda-forge", "geckodriver")
        else:
            print("To run the browser tests in Firefox too, install geckodriver.")


def run_pytest(*options: str) -> None:
    """Runs pytest in three processes: on two cores, the third uses the time in which the others wait."""
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # the tests' models are tiny
    # The tests read and write text in the default encoding, which on Windows is otherwise not UTF-8.
    run(program("pytest"), "-n", "3", "--dist", "loadfile", *options, PYTHONUTF8="1", **one_thread)


def pip_install(environment: Path, *arguments: str) -> None:
    """Runs `pip install` in a virtual environment, which is made first if it is not there."""
    python = program("python", environment)
    if not os.path.exists(python):
        if sys.version_info < OLDEST_PYTHON:
            sys.exit(f"This needs Python 3.11 or later, but {sys.executable} is {sys.version.split()[0]}.")
        run(sys.executable, "-m", "venv", str(environment))
    run(python, "-m", "pip", "install", *arguments)


def is_outdated(stamp: Path, *sources: Path) -> bool:
    """Returns whether the stamp is missing, or older than any of the sources."""
    return not stamp.exists() or any(source.stat().st_mtime > stamp.stat().st_mtime for source in sources)


def program(name: str, environment: Path = VENV) -> str:
    """Returns the path of a virtual environment's program."""
    if sys.platform == "win32":
        return str(environment / "Scripts" / f"{name}.exe")
    return str(environment / "bin" / name)


def run(*command: str, **variables: str) -> None:
    """Shows a command and runs it in the checkout, with these environment variables. Its failure ends this program."""
    print(*command, flush=True)
    process = subprocess.Popen(command, cwd=ROOT, env=os.environ | NO_TELEMETRY | variables)
    while process.returncode is None:
        # Ctrl-C reaches the command too, which may need time to save its work. `subprocess.run` would kill it.
        with suppress(KeyboardInterrupt):
            process.wait()
    if process.returncode:
        sys.exit(process.returncode)


def main() -> None:
    """Runs the task that the command line names."""
    listing = "\n".join(f"{name:12}{task.__doc__}" for name, task in TASKS.items())
    parser = argparse.ArgumentParser(description=listing, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    TASKS[parser.parse_args().task]()


if __name__ == "__main__":
    main()
