# A CUDA pair in which PyTorch, the CUDA toolkit and cuDNN all change. It resolves, but it has not been timed on a GPU.
name: segmentation-cuda
channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=1.26
  - pytorch=2.5.1=cuda126*
  - cuda-version=12.9
  - cudnn=9.10
