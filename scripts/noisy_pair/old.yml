# The fast side of a pair for scripts/repeat.py and scripts/self_check.py.
channels: [conda-forge]
dependencies:
  - python=3.11.9
  - numpy=2.0.2
  - libopenblas=0.3.27
  - click=8.1.7
  - openssl=3.3.2
  - packaging=24.1
  - pip=24.2
  - pyyaml=6.0.1
  - setuptools=72.2.0
  - tqdm=4.66.5
  - tzdata=2024a
  - wheel=0.44.0
