"""The real engines, and the files that they need. Each is fetched once, and kept in the user's cache."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import platformdirs

from lwsctl.sandbox.binaries import from_conda_forge

VLLM_VERSION = "0.36.0"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"

_CACHE = platformdirs.user_cache_path("lwsctl")
_VLLM = _CACHE / f"vllm-{VLLM_VERSION}"
# These would bring CUDA's libraries with them.
_WITHOUT_REQUIREMENTS = (f"vllm=={VLLM_VERSION}", "xgrammar==0.2.9", "compressed-tensors==0.20.1")
_NOT_NEEDED = re.compile(
    r"torch|nvidia|flashinfer|quack|tokenspeed|humming|opencv|pynvvideocodec|tilelang|nvtx|numba|fastsafetensors"
    r"|instanttensor|xgrammar|compressed-tensors|.*extra ==",
    re.IGNORECASE,
)


def vllm():
    """The folder of a virtual environment that has it, with a tokenizer and no weights under `model`."""
    if (_VLLM / "finished").exists():
        return _VLLM
    print(f"Installing vLLM {VLLM_VERSION} (once) into {_VLLM}", file=sys.stderr)
    shutil.rmtree(_VLLM, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "venv", _VLLM], check=True)
    _pip_install("torch==2.13.0")
    _pip_install("--no-deps", *_WITHOUT_REQUIREMENTS)
    (installed,) = distributions(name="vllm", path=list(map(str, _VLLM.glob("lib/*/site-packages"))))
    _pip_install("loguru", "gguf", *(wanted for wanted in installed.requires if not _NOT_NEEDED.match(wanted)))
    download = [_VLLM / "bin/hf", "download", TOKENIZER, "--local-dir", _VLLM / "model"]
    subprocess.run([*download, "config.json", "tokenizer.json", "tokenizer_config.json"], check=True)
    (_VLLM / "finished").touch()
    return _VLLM


def _pip_install(*arguments):
    subprocess.run([_VLLM / "bin/python", "-m", "pip", "install", "--quiet", *arguments], check=True)


def llama_server():
    return from_conda_forge("llama-cpp", ["llama.cpp * cpu*"], ["llama-server"]) / "llama-server"


def llama_model(layers):
    """Its weights are random, and its speed goes by its layers."""
    path = vllm() / f"random-{layers}.gguf"
    if not path.exists():
        maker = Path(__file__).with_name("random_model.py")
        subprocess.run([vllm() / "bin/python", maker, vllm() / "model/tokenizer.json", str(layers), path], check=True)
    return path
