"""Runs handlers under driver.c in place of XLA: behind guard pages, and on ARM through QEMU."""

import contextlib
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jax_ascend.native import calls, machine
from jax_ascend.native.builder import Target
from jax_ascend.native.handler import module_of

ARM = Target("aarch64-unknown-linux-gnu", "generic")
THREADS = 3

# It is part of jit's cache key, so what is lowered for a driver is lowered afresh and kept apart.
_driven = jax.make_user_context(default_value=None)


def require(*programs):
    if sys.platform != "linux" or not all(map(shutil.which, programs)):
        pytest.skip(f"needs Linux with {' and '.join(programs)}")


class Driver:
    def __init__(self, folder, target, compiler, emulator=None):
        require(compiler, *filter(None, [emulator]))
        self.folder, self.target, self.launches = folder, target, 0
        self.compiler = [compiler, *(["-static"] if emulator else [])]
        self.emulator = [emulator] if emulator else []
        source, include = Path(__file__).with_name("driver.c"), f"-I{jax.ffi.include_dir()}"
        subprocess.run([*self.compiler, include, "-c", source], cwd=folder, check=True)

    @contextlib.contextmanager
    def installed(self, pool="parallel"):
        """Operators that are called in this block have their machine code run by the driver."""

        def launch(nest, processor, operands, results, threads, updates_first=False):
            self.launches += 1
            command = [*self.emulator, self.program(nest), pool, *["update"] * updates_first]
            job = jax.ShapeDtypeStruct(nest.job_shape(THREADS), np.uint8)
            wanted = [jax.ShapeDtypeStruct(*result) for result in results]
            return _through_callback(command, operands, wanted, job)

        with pytest.MonkeyPatch.context() as patch, _driven(object()):
            patch.setattr(calls, "launch", launch)
            yield

    def program(self, nest):
        text = str(module_of(nest, self.target))
        path = self.folder / hashlib.sha256(text.encode()).hexdigest()
        if not path.exists():
            path.with_suffix(".o").write_bytes(machine.object_code(text, "handler", self.target))
            link = [*self.compiler, "driver.o", path.with_suffix(".o"), "-lm", "-o", path]
            subprocess.run(link, cwd=self.folder, check=True)
        return path


def _through_callback(command, operands, results, job):
    def header(array):
        return np.int64([array.ndim, *array.shape, array.size * array.dtype.itemsize]).tobytes()

    given = [header(operand) for operand in operands]
    lengths = [result.size * result.dtype.itemsize for result in results]

    def run(*contents):
        parts = [np.int64([len(given), len(results) + 1]).tobytes()]
        parts += [
            head + np.asarray(data).tobytes() for head, data in zip(given, contents, strict=True)
        ]
        parts += map(header, [*results, job])
        done = subprocess.run(command, input=b"".join(parts), capture_output=True, check=False)
        assert done.returncode == 0, f"The driver exits with {done.returncode}: {done.stderr}"
        return np.split(np.frombuffer(done.stdout, np.uint8), np.cumsum(lengths)[:-1])

    # They travel as bytes, because a callback's thread would narrow 64-bit values.
    types = [jax.ShapeDtypeStruct((length,), np.uint8) for length in lengths]
    returned = jax.pure_callback(run, types, *(x.ravel().view(np.uint8) for x in operands))
    return [x.view(r.dtype).reshape(r.shape) for x, r in zip(returned, results, strict=True)]
