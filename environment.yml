channels: [conda-forge, nodefaults]
dependencies:
  # Build. Bazel 7 is the last line whose C++ rules need no download.
  - bazel=7.7.1
  - gxx=14.4
  - sysroot_linux-64=2.28
  - pkg-config=0.29
  # CUDA 12.9 is the last toolkit that targets Pascal and Volta.
  - cuda-version=12.9
  - cuda-nvcc-impl=12.9.86
  - cuda-cudart-static=12.9.79
  - cuda-nvml-dev=12.9.79
  - nccl=2.32  # For its header. The daemon opens the library at run time.
  # Libraries. The Bazel package fixes the gRPC, Protobuf and Abseil versions.
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - spdlog=1.17
  - libhwy=1.4
  - highs=1.15
  - pugixml=1.15
  - cli11=2.7
  - prometheus-cpp=1.3
  - zlib=1.3  # For its pkg-config file, which gRPC's requires.
  # Packages.
  - patchelf=0.19
  # Tests, the demo's data, and checks.
  - gtest=1.18
  - python=3.12
  - grpcio=1.78.1
  - protobuf=6.33.5
  - numpy=2.5
  - pytorch-cpu=2.10
  - scikit-learn=1.9
  - safetensors=0.8
  - pytest=9.1
  - etcd=3.4
  - grpcurl=1.9
  - prometheus_client=0.26
  - cmake=4.4
  - make=4.4
  - pyyaml=6.0
  - buildifier=8.5
  - shellcheck=0.11
  - clang-tools=22
  - ruff=0.16
  - mypy=1.20
  - types-protobuf=7.34
