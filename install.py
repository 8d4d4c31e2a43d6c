"""Installs modelkiln's dependencies into the Python that runs this, at the versions of constraints.txt.

The Makefile and the Dockerfile run it, and then install modelkiln itself with `pip install --no-deps .`.
Unlike a plain `pip install .`, it can leave out the libraries for training, takes PyTorch without CUDA's
gigabytes where there is no GPU, and keeps `onnxruntime-gpu`.
"""

import argparse
import compileall
import ctypes
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).parent
PIP = [sys.executable, "-m", "pip"]
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
PACKAGES = Path(sysconfig.get_path("platlib"))
# Their wheels carry 100 MB of symbols. None bundles other libraries, whose patched files `strip` can damage.
WITH_SYMBOLS = "_polars_runtime_32", "csimdjson", "fontTools", "kiwisolver", "ml_dtypes", "simdjson", "uvloop"


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def requirements(purpose: str, *, gpu_runtime: bool = False) -> list[str]:
    """The dependencies that `serve`, `full` or `dev` needs."""
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = pyproject["project"]
    wanted = project["dependencies"] + (project["optional-dependencies"]["dev"] if purpose == "dev" else [])
    if purpose == "serve":
        wanted = [
            each for each in wanted if name_of(each) not in pyproject["tool"]["modelkiln"]["training-only"]
        ]
    if gpu_runtime:
        locked = re.findall(r"^onnxruntime(==.*)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[0]
        wanted = [each for each in wanted if name_of(each) != "onnxruntime"]
        wanted.append(f"onnxruntime-gpu[cuda,cudnn]{locked}")
    return wanted


def is_installed(name: str) -> bool:
    return any(distributions(name=name))


def has_gpu() -> bool:
    """Whether NVIDIA's driver is there."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def pip_has_own_index() -> bool:
    """Whether a file or a variable tells pip where to find packages."""
    settings = subprocess.check_output([*PIP, "config", "list"], text=True)
    return bool(re.search(r"(index-url|find-links|no-index)='[^']", settings))


def pip(*arguments: str) -> None:
    if status := subprocess.call([*PIP, *arguments]):
        sys.exit(status)


def remove_unused() -> None:
    """Remove the libraries' own tests and symbols, and the copy of ONNX Runtime that is for programs in C."""
    for folder in list(PACKAGES.glob("*/**/tests")):
        shutil.rmtree(folder, ignore_errors=True)
    for file in PACKAGES.glob("onnxruntime/capi/libonnxruntime.so*"):
        file.unlink()
    if not shutil.which("strip"):
        print("Without `strip`, from binutils, this installation stays 100 MB larger.")
        return
    files = [
        file
        for file in PACKAGES.rglob("*.so")
        if file.relative_to(PACKAGES).as_posix().startswith(WITH_SYMBOLS)
    ]
    subprocess.run(["strip", "--strip-unneeded", *files], check=True)


def compile_bytecode() -> None:
    """Unlike pip, use every core, and leave out the libraries' own tests."""
    print("Compiling the libraries.", flush=True)
    compileall.compile_dir(PACKAGES, rx=re.compile(r"-packages/.*/tests/"), quiet=2, workers=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("purpose", choices=["serve", "full", "dev"])
    parser.add_argument("--cuda", action="store_true", help="Take CUDA's builds of PyTorch and ONNX Runtime.")
    options = parser.parse_args()
    install = ["install", "--no-compile", "--constraint", str(ROOT / "constraints.txt")]

    gpu_runtime = options.cuda or is_installed("onnxruntime-gpu")
    if gpu_runtime:
        print("Taking onnxruntime-gpu in place of onnxruntime.", flush=True)
        if is_installed("onnxruntime"):  # the two share their files, so neither is whole without the other
            pip("uninstall", "--yes", "onnxruntime", "onnxruntime-gpu")
    # Only on Linux does the usual build of PyTorch bring CUDA.
    wants_cpu_torch = (
        options.purpose != "serve" and sys.platform == "linux" and not (gpu_runtime or has_gpu())
    )
    if wants_cpu_torch and not pip_has_own_index():
        print("There is no GPU: taking PyTorch's build for CPUs.", flush=True)
        pip(*install, "--no-deps", "--index-url", TORCH_CPU_INDEX, "torch")
    pip(*install, *requirements(options.purpose, gpu_runtime=gpu_runtime))
    # Outside a virtual environment, the files are other programs' too.
    if options.purpose == "serve" and sys.platform == "linux" and sys.prefix != sys.base_prefix:
        remove_unused()
    compile_bytecode()


if __name__ == "__main__":
    main()
