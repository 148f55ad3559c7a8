"""Flags from the environment and from a TOML file."""

import json
import re

import pytest

from tests.cli.program import GRADKV, assert_refused, gradkv

SUBCOMMANDS = ["serve", "launch", "plan", "status", "doctor", "drop", "bench"]
FOUR_GPUS = "examples/topologies/four_gpus.txt"
QUICK = ("--max-size", "1KiB", "--iterations", 1, "--format", "json")

# The GPUs in a plan show what a setting came to, and need no daemon.
CLEAN = f'topology = "{FOUR_GPUS}"\ngpus = "0,2"\nnvlink-gbs = 1000\nformat = "json"\n'


@pytest.fixture
def toml(folder):
    def write(text):
        path = folder / "gradkv.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    return write


def plan(*flags, env=None):
    result = gradkv("plan", *flags, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_flag_then_environment_then_table_then_file(toml):
    assert plan("--config", toml(CLEAN))["gpus"] == [0, 2]
    env = {"GRADKV_CONFIG": toml(CLEAN + "[plan]\ngpus = '1,2'\n[status]\nformat = 'text'")}
    assert plan(env=env)["gpus"] == [1, 2]
    assert plan(env=env | {"GRADKV_GPUS": ""})["gpus"] == [1, 2]
    assert plan(env=env | {"GRADKV_GPUS": "2,3"})["gpus"] == [2, 3]
    assert plan("--gpus", "0,3", env=env | {"GRADKV_GPUS": "nonsense"})["gpus"] == [0, 3]
    assert plan("--config", toml(CLEAN), env={"GRADKV_CONFIG": "no/such/file"})["gpus"] == [0, 2]


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_every_flag_is_a_key_of_its_table(toml, subcommand):
    flags = set(re.findall(r"^ +--([a-z-]+)", gradkv(subcommand, "--help").stdout, re.MULTILINE))
    assert "config" in flags
    keys = "".join(f'{flag} = "x"\n' for flag in flags - {"config"})
    other = "bench" if subcommand == "plan" else "plan"
    flags = [FOUR_GPUS] if other == "plan" else ["--workers", 1, *QUICK]
    result = gradkv(other, *flags, "--config", toml(f"[{subcommand}]\n{keys}"))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        "\ufeff# Notepad\r\n" + CLEAN.replace("\n", "\r\n"),
        "# old\r" + CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", '  # it\'s "so" = [ \n'),
        b"# caf\xe9\n" + CLEAN.encode(),
        CLEAN.replace('"', "'").replace(" = ", "="),
        CLEAN.replace("\n", "\n\n\t").replace("nvlink-gbs = 1000", '"nvlink_gbs"\t=\t1_000'),
        CLEAN.replace('"0,2"', "[0, 2]"),
        CLEAN.replace('"0,2"', '[  # two\n  "0",  # first\n  # "1",\n  "2",\n]  # done'),
        "[ plan ]  # only\n" + CLEAN,
        CLEAN.replace("gpus =", "plan.gpus ="),
    ],
)
def test_files_as_people_save_them(toml, text):
    expected = plan(FOUR_GPUS, "--gpus", "0,2", "--nvlink-gbs", 1000, "--format", "json")
    assert plan("--config", toml(text)) == expected


@pytest.mark.parametrize("literal", ['"{}"', "'{}'"])
def test_text_in_quotes_is_kept(toml, folder, literal):
    path = folder / "a #1, [é] = b_2"
    result = gradkv("plan", "--config", toml("topology = " + literal.format(path)))
    assert_refused(result, f"cannot read {path}:")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("memory-limt = '1GiB'", '"memory-limt" is not a setting; did you mean memory-limit?'),
        ("Threads = 2", "did you mean threads?"),
        ("token = 'sesame'", "did you mean token-file?"),
        ("[serve]\ngpus = 1", '"gpus" is not a setting of serve'),
        ("[status]\nadress = 'x'", "did you mean address?"),
        ("[server]", "[server] is not a subcommand; did you mean serve?"),
        ("log-level = 'off'\nlog_level = 'warn'", '"log_level" is set twice'),
        ("etcd = 'a:1'\netcd = 'b:1'", '"etcd" is set twice'),
        ("nic-speed = 100 mbit", "put text in quotes"),
        ("threads = [1, 2]", "takes one value"),
        ("config = 'other.toml'", "cannot name another"),
        ("\n# YAML\nthreads: 2", "line 3: it is neither KEY = VALUE"),
        ("insecure", "line 1: it is neither KEY = VALUE"),
        ("threads =", "line 1: it is neither KEY = VALUE"),
        ("open sesame\n", "line 1: it is neither KEY = VALUE"),
        ("c2VjcmV0sesame==\n", "line 1: it is neither KEY = VALUE"),
        ('data-dir = "a', "line 1: a quote is not closed"),
        ("etcd = ['a:1',\nthreads = 2", "line 1: a [ is not closed"),
        ("data-dir = \u201ca\u201d", "use plain quotes"),
        ("threads = 2".encode("utf-16"), "save the file as UTF-8"),
        ('data-dir = "C:\\data"', "single quotes"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_file_is_named_with_its_fault(toml, folder, text, cause):
    path = toml(text)
    result = gradkv("serve", "--socket", folder / "s", "--config", path)
    assert_refused(result, path, cause)
    assert "sesame" not in result.stderr


def test_file_that_cannot_be_read(folder):
    assert_refused(gradkv("plan", "--config", folder / "none"), f"cannot read {folder}/none")
    assert_refused(gradkv("plan", env={"GRADKV_CONFIG": str(folder)}), f"cannot read {folder}")
    assert gradkv("plan", "--help", env={"GRADKV_CONFIG": str(folder)}).returncode == 0


def test_bad_value_names_where_it_came_from(toml, folder):
    serve = ("serve", "--socket", folder / "s")
    for name, value in [("THREADS", "many"), ("INSECURE", "maybe"), ("LOG_LEVEL", "loud")]:
        result = gradkv(*serve, env={f"GRADKV_{name}": value})
        assert_refused(result, value, f"is from GRADKV_{name}")
    path = toml("threads = 0")
    assert_refused(gradkv(*serve, "--config", path), f"--threads is from {path}")
    assert_refused(gradkv("plan", env={"GRADKV_FORMAT": "yaml"}), "is from GRADKV_FORMAT")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("MEMORY_LIMT", "MEMORY_LIMIT"),
        ("THRAEDS", "THREADS"),
        ("LOGLEVEL", "LOG_LEVEL"),
        ("log_level", "LOG_LEVEL"),
        ("TOKEN-FILE", "TOKEN_FILE"),
        ("ADRESS", "ADDRESS"),
        ("CONNECT_TIMOUT", "CONNECT_TIMEOUT"),
    ],
)
def test_misspelt_variable(folder, typed, meant):
    result = gradkv("serve", "--socket", folder / "s", env={f"GRADKV_{typed}": "sesame"})
    assert_refused(result, f"GRADKV_{typed} ", f"did you mean GRADKV_{meant}?")
    assert "sesame" not in result.stderr


def test_other_programs_variables_are_left_alone(serve):
    names = [
        "ADDRESS",
        "JOB",
        "CONNECT_TIMEOUT",
        "FORMAT",
        "WORKERS",
        "SEEDS",
        "TRACE",
        "DOUBLE_GPUS",
        "BENCH_PREFIX",
        "PORT",
        "SERVICE_HOST",
        "SERVICE_PORT_GRPC",
        "PORT_7700_TCP_ADDR",
        "ETCD_PORT",
        "ETCD_PORT_2379_TCP",
        "ETCD_SERVICE_HOST",
        "METRICS_PORT",
    ]
    daemon = serve(wrapper=("env", *(f"GRADKV_{name}=tcp://x" for name in names)))
    assert daemon.status()["coordinator"] == ""


def test_misspelt_flag_is_named_without_its_value():
    for words in (
        ["--etdc", "http://me:sesame@localhost:1"],
        ["--etdc=http://me:sesame@localhost:1"],
    ):
        result = gradkv("serve", *words)
        assert_refused(result, "--etdc", "did you mean --etcd?")
        assert "sesame" not in result.stderr
    assert_refused(gradkv("launch", "--wrokers", 2, "--", "true"), "did you mean --workers?")
    assert_refused(gradkv("plan", "--", "a", "b"), "b was not expected")
    assert_refused(gradkv("docter"), "did you mean doctor?")


def test_one_file_serves_the_daemon_and_its_tools(toml, folder, serve):
    path = toml(f"socket = '{folder}/d.sock'\nmemory_limit = '1GiB'\nmax-keys = 1_000\n")
    env = {"GRADKV_CONFIG": path, "GRADKV_FORMAT": "json"}
    variables = (f"GRADKV_CONFIG={path}", "GRADKV_NIC_SPEED=1gbit\r", "GRADKV_NEVER_HELP=true")
    serve(socket=folder / "d.sock", wrapper=("env", *variables))
    status = json.loads(gradkv("status", env=env).stdout)
    assert (status["memory_limit"], status["limits"]["keys"]) == (str(1 << 30), "1000")
    assert (status["self"]["nic_bits_per_second"], status["self"]["never_helps"]) == (1e9, True)
    elsewhere = env | {"GRADKV_ADDRESS": f"unix:{folder}/none"}
    assert_refused(gradkv("status", env=elsewhere), f"no daemon at unix:{folder}/none")
    assert gradkv("status", "--socket", folder / "d.sock", env=elsewhere).returncode == 0


def test_only_the_command_line_sets_a_token_aside(toml, folder, serve, token):
    tcp = ("--listen", "127.0.0.1:0")
    config = ("--config", toml(f"token-file = '{token}'"))

    def is_open(daemon):
        return gradkv("status", "--address", daemon.status()["self"]["address"]).returncode == 0

    assert is_open(serve(*tcp, "--insecure", wrapper=("env", f"GRADKV_TOKEN_FILE={token}")))
    assert not is_open(serve(*tcp, *config, wrapper=("env", "GRADKV_INSECURE=false")))
    assert not is_open(serve(*tcp, *config, "--insecure=false"))
    both = gradkv("serve", "--socket", folder / "s", *tcp, *config, env={"GRADKV_INSECURE": "1"})
    assert_refused(both, "not both", "--insecure is from GRADKV_INSECURE")


def test_drop_never_takes_its_job_from_the_environment(folder):
    assert_refused(gradkv("drop", "--socket", folder / "s", env={"GRADKV_JOB": "x"}), "JOB")


def test_daemons_of_a_launch_get_only_what_it_chose(toml, token):
    path = toml("workers = [1, 0]\nmax-jobs = 7\n[serve]\nmemory-limit = '1GiB'\nmax-keys = 3")
    env = {"GRADKV_CONFIG": path, "GRADKV_TOKEN_FILE": str(token)}
    report = f'"{GRADKV}" status --format json | tr -d "\n"'
    result = gradkv("launch", "--insecure", "--", "sh", "-c", report, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    status = json.loads(result.stdout.removeprefix("[rank 0] "))
    assert len(status["daemons"]) == 2
    assert (status["limits"]["jobs"], status["limits"]["keys"]) == ("7", "1000000")


def test_workers_of_a_bench_launch_no_more():
    result = gradkv("bench", *QUICK, env={"GRADKV_WORKERS": "3", "GRADKV_HOSTS": "1"})
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["world_size"] == 3


def test_version():
    assert re.fullmatch(r"gradkv \d+\.\d+\.\d+ \(protocol \d+-\d+\)\n", gradkv("--version").stdout)


def test_a_tilde_is_refused_and_a_token_in_place_of_its_path_is_not_shown(toml, folder):
    command = ("serve", "--socket", folder / "s")
    assert_refused(gradkv(*command, "--config", toml("data-dir = '~/d'")), "--data-dir", "~")
    result = gradkv(*command, env={"GRADKV_TOKEN_FILE": "0123456789abcdef0123"})
    assert_refused(result, "not the token itself", "GRADKV_TOKEN_FILE")
    assert "0123456789" not in result.stderr
