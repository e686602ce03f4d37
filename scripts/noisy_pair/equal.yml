# Every change of slow.yml but numpy's.
channels: [conda-forge]
dependencies:
  - python=3.11.13
  - numpy=2.0.2
  - libopenblas=0.3.30
  - click=8.2.1
  - openssl=3.5.2
  - packaging=25.0
  - pip=25.2
  - pyyaml=6.0.2
  - setuptools=75.8.2
  - tqdm=4.67.1
  - tzdata=2025b
  - wheel=0.45.1
