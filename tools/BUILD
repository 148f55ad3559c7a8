exports_files([
    "netlab",
    "pytest.sh",
    "tally.py",
])
