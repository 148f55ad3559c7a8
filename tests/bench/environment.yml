# What only `./dev bench` needs: a rival, and the plot.
channels: [conda-forge, nodefaults]
dependencies:
  - openmpi=5.0.11
  - mpi4py=4.1
  - python=3.12
  - numpy=2.5
  - matplotlib-base=3.11
