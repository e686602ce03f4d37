# A suite for 'envbisect check --suite'. Paths of benchmarks start at this file's folder.
threshold: 1.1
benchmarks:
  - resnet50
  - bench: transformer
    metric: backward
  - name: large-matmul
    bench: matmul
    params: {size: 2048}
  - bench: dataloader
    threshold: 1.25
