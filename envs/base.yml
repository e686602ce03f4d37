# A base for `envbisect matrix` on a CPU.
channels:
  - conda-forge
dependencies:
  - python=3.10
  - numpy=1.26
  - pytorch=2.5.1=cpu_generic*
