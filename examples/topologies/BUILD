exports_files([
    "dgx1_v100.txt",
    "four_gpus.txt",
])
