"""Run an example or the tests, with nothing installed but Python 3.15 or later.

    python run.py example [NAME [ARGUMENT...]]    examples/NAME.py; flash_sale unless named
    python run.py test [PYTEST ARGUMENT...]

Both first install the project in .venv, which later runs reuse.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*command):
    """Run a command in the project's folder, and end with its exit code if it fails."""
    with subprocess.Popen([str(word) for word in command], cwd=ROOT) as process:
        while process.returncode is None:
            try:
                process.wait()
            except KeyboardInterrupt:  # it has been interrupted too, and has servers to stop
                continue
    if process.returncode:
        sys.exit(process.returncode)


def install(extra):
    """Install the project with `extra`, unless this pyproject.toml has been installed here that way."""
    state = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = VENV / f"installed-{extra}-{state[:16]}"
    if PYTHON.exists() and stamp.exists():
        return
    print(f"Installing aiolocks[{extra}] in {VENV}", file=sys.stderr, flush=True)
    if not (PYTHON.exists() and any(PYTHON.parent.glob("pip{}.{}*".format(*sys.version_info)))):
        run(sys.executable, "-m", "venv", "--clear", VENV)
    run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".[{extra}]")
    stamp.touch()


def example(name="flash_sale", *arguments):
    scripts = {
        path.stem: path for path in (ROOT / "examples").glob("*.py") if b"__main__" in path.read_bytes()
    }
    script = scripts.get(Path(name).stem)
    if script is None:
        sys.exit(f"There is no example named {name!r}. There are: {', '.join(sorted(scripts))}")
    install("examples")
    run(PYTHON, script, *arguments)


def test(*arguments):
    install("test")
    # The tests mostly wait for leases and failovers, so there are more workers than cores.
    workers = min(4 * (os.cpu_count() or 1), 12)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start hundreds of interpreters
    run(PYTHON, "-m", "pytest", "-n", workers, "--dist", "worksteal", *arguments)


if __name__ == "__main__":
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit(f"aiolocks needs Python 3.15 or later, and this is {sys.version.split()[0]}")
    action = {"example": example, "test": test}.get("".join(sys.argv[1:2]))
    if action is None:
        print(__doc__, file=sys.stderr)
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    action(*sys.argv[2:])
