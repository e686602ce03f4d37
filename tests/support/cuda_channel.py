"""Stand-ins for the CUDA stack, with the metadata's real shapes. A library is a text file that holds its version, and
the stand-in torch maps it as the loader would."""

from tests.support.channel import SITE, Channel, add_wheel

TORCH = """
import glob, mmap, os, sys
from types import SimpleNamespace

__version__, version = {version!r}, SimpleNamespace(cuda={cuda!r})
cuda = SimpleNamespace(is_available=lambda: False, is_initialized=lambda: False, init=lambda: None)
manual_seed, get_num_threads, mapped = id, lambda: 1, []
autograd = SimpleNamespace(backward=id, grad=id)
site = os.path.dirname(os.path.dirname(__file__))

def load(pattern):
    folders = [os.environ.get("LD_LIBRARY_PATH", "/none"), sys.prefix + "/lib", *glob.glob(site + "/nvidia/*/lib")]
    with open(next(file for folder in folders for file in glob.glob(folder + "/" + pattern))) as file:
        mapped.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        return file.read()

IN_USE = {{"pytorch": __version__, "cuda": {cuda!r}, "cudnn": {cudnn!r}}}
for axis, pattern in {libraries!r}:
    IN_USE[axis] = load(pattern)
"""

# Three times slower from one version of one axis on.
BENCH = """
import re, torch
def setup(axis="", since=""):
    numbers = lambda text: [int(part) for part in re.findall("[0-9]+", text)]
    return 0.03 if numbers(torch.IN_USE[axis]) >= numbers(since) else 0.01
def step(cost):
    spend(cost)
    return 0.5
"""


def torch_source(version, cuda, cudnn="", shared=("cuda", "cudnn")):
    major = cuda[:2] if cuda[:2] in ("11", "12", "13") else ".".join(cuda.split(".")[:2])
    libraries = [("cuda", f"libcudart.so.{major}*"), ("cuda", f"libcublas.so.{major}*")]
    libraries += [("cudnn", "libcudnn.so.9*"), ("cudnn", "libcudnn_graph.so.9*")]
    libraries += [("nccl", "libnccl.so.2*")]
    return TORCH.format(version=version, cuda=cuda, cudnn=cudnn, libraries=[x for x in libraries if x[0] in shared])


def toolkit_files(version):
    return {f"lib/lib{name}.so.{version}": version for name in ("cudart", "cublas")}


def cudnn_files(version, folder="lib"):
    return {f"{folder}/lib{name}.so.{version[0]}": version for name in ("cudnn", "cudnn_graph")}


def like_conda_forge(root):
    """cudatoolkit for CUDA 11 and split libraries for 12; libtorch; libcudnn from 9.10 on."""
    channel = Channel(root)
    channel.add_python()
    channel.add("cudatoolkit", "11.8.0", toolkit_files("11.8"))
    for cuda in ("11.8", "12.0", "12.4", "12.6"):
        channel.add("cuda-version", cuda, {}, constrains=[f"cudatoolkit {cuda}|{cuda}.*", f"__cuda >={cuda[:2]}"])
    for cuda in ("12.0", "12.4", "12.6"):
        within = [f"cuda-version >={cuda},<12.{int(cuda[-1]) + 1}.0a0"]
        channel.add("cuda-cudart", f"{cuda}.77", {f"lib/libcudart.so.{cuda}.77": cuda}, depends=within)
        channel.add("libcublas", f"{cuda}.4.1", {f"lib/libcublas.so.{cuda}.4.1": cuda}, depends=within)
    for major in (11, 12):
        shape = {"build": f"h00000{major}_0", "depends": [f"cuda-version >={major}.0,<{major + 1}.0a0"]}
        for version in ("9.1.0.70", "9.3.0.75", "9.7.1.26"):
            channel.add("cudnn", version, cudnn_files(version), **shape)
        channel.add("libcudnn", "9.10.1.4", cudnn_files("9.10.1.4"), **shape)
        channel.add("cudnn", "9.10.1.4", {}, shape["build"], [*shape["depends"], f"libcudnn 9.10.1.4 {shape['build']}"])
    builds = [("2.3.1", "11.8", "9.1"), ("2.3.1", "12.0", "9.1"), ("2.4.1", "11.8", "9.1"), ("2.4.1", "12.0", "9.3")]
    for version, cuda, cudnn in [*builds, ("2.5.1", "11.8", "9.3"), ("2.5.1", "12.6", "9.7")]:
        split = [f"cuda-version >={cuda},<13", f"cuda-cudart >={cuda},<13", f"libcublas >={cuda},<13"]
        depends = ["__cuda", f"cudnn >={cudnn},<10.0a0", *(["cudatoolkit >=11.8,<12"] if cuda == "11.8" else split)]
        tag = "cuda" + cuda.replace(".", "")
        channel.add("libtorch", version, {"lib/libtorch.so": version}, f"{tag}_h0000000_300", depends)
        files = {
            f"{SITE}/torch/__init__.py": torch_source(version, cuda),
            f"{SITE}/torch-{version}.dist-info/METADATA": "",
        }
        depends += ["python", f"libtorch {version} {tag}_h0000000_300"]
        channel.add("pytorch", version, files, f"{tag}_py311h0000000_300", depends)
    files = {f"{SITE}/torch/__init__.py": torch_source("2.5.1", "", shared=())}
    channel.add("pytorch", "2.5.1", files, "cpu_mkl_py311h0000000_100", ["python"])
    for version in ("1.0", "2.0"):
        channel.add_module("plots", version)
    channel.index()
    return channel


def like_the_pytorch_channel(root):
    """cuDNN is linked in and named in the build string. Before 1.0.1, so is CUDA. Python has to come from elsewhere."""
    channel = Channel(root)
    for feature in ("cuda90", "cuda91"):
        channel.add(feature, "1.0", {})
    for version in ("9.0", "10.0.130", "10.1.243"):
        channel.add("cudatoolkit", version, toolkit_files(version))
    channel.add("cudnn", "7.1.2", cudnn_files("7.1.2"), "cuda9.0_0", ["cudatoolkit 9.0.*"])
    for version, cuda, cudnn, pythons in (
        ("0.4.0", "9.0.176", "7.1.2", ["3.6"]),
        ("0.4.1", "9.0.176", "7.1.2", ["3.6"]),
        ("1.0.1", "9.0.176", "7.4.2", ["3.6"]),
        ("1.1.0", "9.0.176", "7.5.1", ["3.6"]),
        ("1.1.0", "10.0.130", "7.5.1", ["3.6"]),
        ("1.2.0", "10.0.130", "7.6.2", ["3.6"]),
        ("1.3.1", "10.1.243", "7.6.3", ["3.6"]),
        ("1.4.0", "10.1.243", "7.6.3", ["3.6", "3.8"]),
    ):
        for python in pythons:
            is_early = version < "1"
            source = torch_source(version, cuda, cudnn, shared=() if is_early else ("cuda",))
            channel.add(
                "pytorch",
                version,
                {f"lib/python{python}/site-packages/torch/__init__.py": source},
                f"py{python.replace('.', '') if is_early else python}_cuda{cuda}_cudnn{cudnn}_0",
                [f"python {python}.*", f"cudatoolkit {cuda.rpartition('.')[0]}.*"],
            )
    channel.index()
    return channel


def like_pypi(folder):
    """torch pins its CUDA libraries with ==."""
    for version, cuda, cudnn in (("2.4.0", "12.1.105", "9.1.0.70"), ("2.7.0", "12.6.77", "9.5.1.17")):
        pins = {"nvidia_cuda_runtime_cu12": cuda, "nvidia_cublas_cu12": cuda, "nvidia_cudnn_cu12": cudnn}
        add_wheel(folder, "torch", version, torch_source(version, cuda[:4]), [f"{n}=={v}" for n, v in pins.items()])
        add_wheel(folder, "nvidia_cuda_runtime_cu12", cuda, contents={"nvidia/runtime/lib/libcudart.so.12": cuda})
        add_wheel(folder, "nvidia_cublas_cu12", cuda, contents={"nvidia/cublas/lib/libcublas.so.12": cuda})
        add_wheel(folder, "nvidia_cudnn_cu12", cudnn, contents=cudnn_files(cudnn, "nvidia/cudnn/lib"))
    (several := folder / "nccl").mkdir()
    for version, nccl in (("2.4.0", "2.20.5"), ("2.7.0", "2.26.2")):
        pins = {"nvidia_cuda_runtime_cu12": "12.1.105", "nvidia_cublas_cu12": "12.1.105", "nvidia_nccl_cu12": nccl}
        source = torch_source(version, "12.1", shared=["nccl"])
        add_wheel(several, "torch", version, source, [f"{name}=={pin}" for name, pin in pins.items()])
        for name, pin in pins.items():
            add_wheel(several, name, pin, contents={f"nvidia/{name}/lib/lib{name.split('_')[1]}.so.2": pin})
    add_wheel(folder, "trainer", "1.0", requires=["torch>=2.4"])
    (local := folder / "local").mkdir()
    for suffix, cuda in (("cu11", "11.8.89"), ("cu12", "12.4.127")):
        names = {f"nvidia_cuda_runtime_{suffix}": "cudart", f"nvidia_cublas_{suffix}": "cublas"}
        version, source = f"2.6.0+cu{cuda[:4].replace('.', '')}", torch_source("2.6.0", cuda[:4], shared=["cuda"])
        add_wheel(local, "torch", version, source, [f"{name}=={cuda}" for name in names])
        for name, library in names.items():
            add_wheel(local, name, cuda, contents={f"nvidia/{library}/lib/lib{library}.so.{cuda[:2]}": cuda})
    return folder
