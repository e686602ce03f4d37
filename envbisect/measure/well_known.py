"""The projects behind well-known modules, and the names by which a pasted fragment calls those.

Nothing else is installed for an import: on an index, a module's name may be a stranger's package.
"""

_AS_THEIR_MODULES = (
    "torch numpy pandas scipy pyarrow matplotlib polars xarray sympy numba networkx tqdm tabulate requests psutil "
    "torchvision torchaudio torchmetrics transformers tokenizers datasets accelerate safetensors sentencepiece timm "
    "einops lightning jax flax optax keras tensorflow xgboost lightgbm statsmodels seaborn joblib dask h5py zarr "
    "shapely pydantic sqlalchemy duckdb openpyxl lxml jinja2 pytz packaging setuptools pytest rich click httpx"
)
# By module. Of several that would do, the earlier is taken.
PROJECTS = {
    **{name: name for name in _AS_THEIR_MODULES.split()},
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "yaml": "pyyaml",
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
    "jwt": "pyjwt",
    "attr": "attrs",
    "hydra": "hydra-core",
    "dotenv": "python-dotenv",
    "pkg_resources": "setuptools<81",  # later ones lack it
    "mpl_toolkits": "matplotlib",
    "pytorch_lightning": "pytorch-lightning",
    "huggingface_hub": "huggingface-hub",
    "typing_extensions": "typing-extensions",
}
ALIASES = {
    "np": "numpy",
    "pd": "pandas",
    "plt": "matplotlib.pyplot",
    "mpl": "matplotlib",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "jnp": "jax.numpy",
    "tf": "tensorflow",
    "xr": "xarray",
    "pa": "pyarrow",
    "pq": "pyarrow.parquet",
    "nx": "networkx",
    "sns": "seaborn",
    "xgb": "xgboost",
    "lgb": "lightgbm",
}
# A script that has one of these, and never defines it, means the module if that has what is taken from it.
OF_THE_STANDARD_LIBRARY = (
    *("collections", "copy", "dataclasses", "datetime", "decimal", "functools", "gc", "io", "itertools", "json"),
    *("math", "os", "pathlib", "pickle", "random", "re", "sys", "tempfile", "time", "timeit", "warnings"),
)
