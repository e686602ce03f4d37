# A CUDA pair in which PyTorch, the CUDA toolkit and cuDNN all change. It resolves, but it has not been timed on a GPU.
name: segmentation-cuda
channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=1.26
  - pytorch=2.3.1=cuda118*
  - cuda-version=11.8
  - cudnn=8.9
