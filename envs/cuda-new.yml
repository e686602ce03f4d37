# A CUDA pair in which PyTorch, the CUDA toolkit and cuDNN all change. It has not been timed on a GPU.
name: segmentation-cuda
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.10.0=cuda129*
  - cuda-version=12.9
  - cudnn=9.10
