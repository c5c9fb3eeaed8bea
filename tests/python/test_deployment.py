"""The installed package beside other programs: C++ ones, other libraries, and Triton."""

import importlib.metadata
import importlib.util
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

import fusewire
from harness import backends, output_of, run_program, run_python

pytestmark = pytest.mark.backends("native")

PACKAGE = Path(fusewire.__path__[0])
EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"

needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


class Model(torch.nn.Module):
    def forward(self, x):
        return (x * 2 + 1).relu()


def configure(source, build, package=PACKAGE):
    return run_program(
        "cmake", "-G", "Unix Makefiles", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={package}"
    )


@needs_cmake
def test_a_libtorch_program_fuses_if_the_library_is_linked_or_preloaded(backend, tmp_path):
    model, build = tmp_path / "model.pt", tmp_path / "build"
    torch.jit.save(torch.jit.script(Model()), model)

    def fuses(program, **variables):
        process = run_program(program, model, 3, 37, FUSEWIRE_DUMP="loops", **variables)
        assert output_of(process).startswith("Sum of the result: 333\n")
        return "kernel mul_add_relu(" in process.stderr

    output_of(configure(EXAMPLE, build))
    output_of(run_program("cmake", "--build", build, "--target", "run_model"))
    assert fuses(build / "run_model")

    libraries, plain = Path(torch.__path__[0]) / "lib", tmp_path / "plain"
    flags = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltorch_cpu", "-lc10"]
    output_of(run_program("c++", *build.rglob("run_model.cpp.o"), *flags, "-o", plain))
    assert not fuses(plain)
    assert fuses(plain, LD_PRELOAD=PACKAGE / "lib" / "libfusewire.so")


@needs_cmake
def test_a_program_without_python_runs_an_exported_model(backend, tmp_path):
    model, build = tmp_path / "model.pt2", tmp_path / "build"
    shapes = ({0: torch.export.Dim("rows")},)
    torch.export.save(
        torch.export.export(Model(), (torch.ones(2, 37),), dynamic_shapes=shapes), model
    )
    output_of(configure(EXAMPLE, build))
    output_of(run_program("cmake", "--build", build, "--target", "run_exported"))

    process = run_program(build / "run_exported", model, 3, 37, FUSEWIRE_DUMP="loops")
    assert output_of(process).startswith("Sum of the result: 333\n")
    assert "kernel mul_add_relu(" in process.stderr
    assert "x.shape[1] is 5" in run_program(build / "run_exported", model, 3, 5).stderr
    assert not re.search(
        r"lib(torch_)?python", output_of(run_program("ldd", build / "run_exported"))
    )


@needs_cmake
def test_find_package_gives_the_headers_and_refuses_another_torch(backend, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "run_model.cpp").write_text(
        "#include <fusewire/controls.h>\nint main() { return 5 + fusewire::stats().groups; }\n"
    )
    output_of(configure(tmp_path, tmp_path / "build"))
    output_of(run_program("cmake", "--build", tmp_path / "build", "--target", "run_model"))
    assert run_program(tmp_path / "build" / "run_model").returncode == 5

    alone = tmp_path / "site" / "fusewire"
    shutil.copytree(PACKAGE / "lib" / "cmake", alone / "lib" / "cmake")
    assert "Fusewire was built for PyTorch" in configure(tmp_path, tmp_path / "other", alone).stderr


FUSES = """
import torch, fusewire
f = torch.jit.CompilationUnit("def f(x):\\n    return torch.erfc(x * 2) + 1\\n").f
def fuse(device, *sizes):
    before, x = fusewire.stats()["fused_calls"], torch.randn(sizes, device=device)
    f(x)
    torch.testing.assert_close(f(x), torch.erfc(x * 2) + 1)
    assert fusewire.stats()["fused_calls"] > before
"""


def test_it_runs_with_no_compiler_and_no_llvm(backend):
    maps = output_of(
        run_python(FUSES + "fuse('cpu', 37); print(open('/proc/self/maps').read())", PATH="")
    )
    assert "libLLVM" not in maps
    carried = set(re.findall(r"/\S*/lib(?:fusewire_)?(?:sleef|dnnl)\S*", maps))
    assert {Path(each).parent for each in carried} == {(PACKAGE / "lib").resolve()}


def test_the_wheel_names_its_torch_and_its_glibc(backend):
    package = importlib.metadata.distribution("fusewire")
    minor = ".".join(torch.__version__.split(".")[:2])
    assert package.version.endswith(f"+torch{minor}")
    assert package.requires == [f"torch=={minor}.*"]

    imports = output_of(run_program("nm", "-Du", *PACKAGE.glob("lib/*.so*")))
    needed = max(int(each) for each in re.findall(r"@GLIBC_2\.(\d+)", imports))
    named = re.findall(r"Tag: py3-none-manylinux_2_(\d+)_x86_64", package.read_text("WHEEL"))
    assert min(int(each) for each in named) >= needed


def test_carried_libraries_have_private_symbols_and_a_notice(backend):
    carried = list(PACKAGE.glob("lib/*.so.*"))
    assert {"libfusewire_dnnl.so.3", "libfusewire_sleef.so.3"} <= {each.name for each in carried}
    notice = (PACKAGE / "licences" / "NOTICE").read_bytes()
    assert b"__cxa_call_terminate" in notice
    assert {"fmt", "nlohmann_json"} <= {each.name for each in (PACKAGE / "licences").iterdir()}
    for library in carried:
        exports = output_of(run_program("nm", "-DP", "--defined-only", library))
        names = re.findall(r"^([^@ ]+)\S* [^A]", exports, re.MULTILINE)
        assert {name.rpartition(".")[2] for name in names} == {"fusewire"}
        assert library.read_bytes().endswith(notice)


BESIDE_ANOTHER_ONEDNN = """
import ctypes
import torch, fusewire
from fusewire import _testing

_testing.restore_torchscript()
f = torch.jit.CompilationUnit("def f(x, w):\\n    return torch.conv2d(x, w, groups=4).relu()\\n").f
x, w = torch.randn(2, 32, 20, 20), torch.randn(32, 8, 1, 3)
for _ in range(3):
    torch.testing.assert_close(f(x, w), torch.conv2d(x, w, groups=4).relu())
print(_testing.take_log()["onednn_calls"] > 0, ctypes.CDLL("libdnnl.so.3").dnnl_engine_create())
"""


@pytest.mark.parametrize("is_loaded", [False, True], ids=["on the path", "already loaded"])
def test_it_and_another_onednn_keep_apart(backend, tmp_path, is_loaded):
    source, other = tmp_path / "other.c", tmp_path / "libdnnl.so.3"
    source.write_text("static int calls; int dnnl_engine_create(void) { return ++calls; }\n")
    output_of(run_program("cc", "-shared", f"-Wl,-soname,{other.name}", source, "-o", other))
    shutil.copy(other, tmp_path / "libsleef.so.3")

    process = run_python(
        BESIDE_ANOTHER_ONEDNN, LD_LIBRARY_PATH=tmp_path, LD_PRELOAD=other if is_loaded else None
    )
    assert output_of(process) == "True 1\n"  # The other one got the program's call, and only that.


WITH_TRITON = """
import sys
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
{fuses}
@triton.jit
def double(pointer):
    offsets = tl.arange(0, 32)
    tl.store(pointer + offsets, tl.load(pointer + offsets) * 2)

device = sys.argv[1]
fuse(device, 37)
if device == "cuda":
    x = torch.ones(32, device=device)
    double[(1,)](x)
    assert x.eq(2).all()
else:
    source = triton.compiler.ASTSource(double, {{"pointer": "*fp32"}})
    assert ".entry double" in triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"]
fuse(device, 3, 5)
if {has_llvm}:
    fuse("cpu", 3, 5, 7)
print("done")
"""


@pytest.mark.backends("native", "cuda")
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize("first", ["", "import fusewire"], ids=["triton first", "fusewire first"])
def test_triton_and_its_own_llvm_work_in_the_same_process(backend, tmp_path, first):
    script = tmp_path / "program.py"
    has_llvm = backends.is_available("native")
    script.write_text(first + WITH_TRITON.format(fuses=FUSES, has_llvm=has_llvm))
    process = run_program(sys.executable, script, backend.device, TRITON_CACHE_DIR=tmp_path)
    assert output_of(process) == "done\n"
