# A CUDA pair in which PyTorch, the CUDA toolkit and cuDNN all change. It has not been timed on a GPU.
name: segmentation-cuda
channels:
  - conda-forge
dependencies:
  - python=3.10
  - pytorch=2.5.1=cuda118*
  - cuda-version=11.8
  - cudnn=9.7
