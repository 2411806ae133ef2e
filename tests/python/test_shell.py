"""The shell, against Beeline's output and at a terminal, and the program's other commands."""

import io
import os
import signal
import subprocess

import pexpect
import pytest
import requests
from harness import BINARY, ENDLESS_QUERY, generate_numbers, run_beeline, run_skep, wait_until

pytestmark = pytest.mark.sqlite_only

QUERIES = [
    """select 1 a, 'x,y' bb, cast(null as int) c, 1.5e10 d, 'a"b' e, '北京' f, array('a') g, repeat('z', 60) h,
       cast('b' as binary) i, 'one\\ntwo' j, 't\\tu' k, cast(1.1 as float) l, 1.50 m, date '2024-02-29' n""",
    "select 1 nothing where false",
    f"select n, n * n square from {generate_numbers(1200)} order by n",
]


@pytest.mark.parametrize(
    "options",
    [
        ["--outputformat=table"],
        ["--outputformat=table", "--showHeader=false"],
        ["--outputformat=csv2", "--nullemptystring=true"],
        ["--outputformat=tsv2", "--showHeader=false"],
        ["--outputformat=vertical"],
    ],
    ids=" ".join,
)
def test_output_equals_beelines(skep, options):
    arguments = [
        "-u",
        skep.url,
        "--silent=true",
        *options,
        *(argument for sql in QUERIES for argument in ["-e", " ".join(sql.split())]),
    ]
    skep_result = run_skep(*arguments)
    # Without a terminal, Beeline prints its prompt before each statement.
    reference_result = run_beeline(*arguments).stdout.replace(f"0: {skep.url}> ", "")
    # Beeline encloses such values in NULs and drops their line breaks, where Skep quotes them.
    reference_result = reference_result.replace("\0onetwo\0", '"one\ntwo"').replace("\0", '"')
    assert skep_result.stdout == reference_result and "北京" in skep_result.stdout and skep_result.stderr == ""


def test_beeline_connection_options(skep, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    def get_current_user(*arguments):
        return run_skep(*arguments, "-S", "--outputformat=plain", "-e", "select current_user()").stdout.strip()

    assert "!save" in run_skep("-r", "-e", "select 1").stderr
    assert run_skep("-u", skep.http_url, "-n", "ada", "-p", "ada-pw", "-e", "!save").returncode == 0
    assert get_current_user("-r") == "ada" and "ada-pw" not in (tmp_path / ".beeline/beeline.properties").read_text()

    entry = "<property><name>beeline.hs2.jdbc.url.{}</name><value>{}</value></property>".format
    entries = entry("default", "trial") + entry("trial", f"{skep.url};user=bob")
    (tmp_path / ".beeline/beeline-site.xml").write_text(f"<configuration>{entries}</configuration>")
    assert [
        get_current_user("-c", "trial"),
        get_current_user("-c", "default"),
        get_current_user("-c", "trial", "-n", "cy"),
    ] == ["bob", "bob", "cy"]
    assert "no URL is named other" in run_skep("-c", "other", "-e", "select 1").stderr

    (tmp_path / "login").write_text(f"ConnectionURL={skep.url}\nConnectionUserName = di\nConnectionPassword=x\n")
    assert get_current_user("--property-file", tmp_path / "login") == "di"


def test_exit_codes(skep):
    script = "select 1; selec; select 2"
    options = ["-u", skep.url, "--outputformat=tsv2", "--showheader=false"]
    stopped, forced = run_skep(*options, "-e", script), run_skep(*options, "--force", stdin=script)
    assert (stopped.returncode, stopped.stdout) == (2, "1\n") and "(state=42000,code=40000)" in stopped.stderr
    assert (forced.returncode, forced.stdout) == (2, "1\n2\n")
    assert run_skep("--nonsense").returncode == 1
    skep.kill()
    assert run_skep(*options, "-e", "select 1").returncode == 2


def test_a_script_as_airflow_runs_it(skep):
    (skep.local_directory / "init.sql").write_text("create database d; use d; create table t(`a;b` int)")
    (skep.local_directory / "job.sql").write_text("""-- It's a comment; with a semicolon.
        !set outputformat csv2
        select '${hiveconf:k};', "${v}" /* ; */, current_database(), current_user();
        !tables
    """)
    files = ["-i", skep.local_directory / "init.sql", "-f", skep.local_directory / "job.sql"]
    completed = run_skep(
        "-u", f'"{skep.http_url}#v=a,b"', "-n", "ada", "-p", "x", "-hiveconf", "k=1", "--quoteValues", *files
    )
    lines = completed.stdout.splitlines()
    assert lines[1] == '1;,"a,b",d,ada' and lines[3].startswith(",d,t,TABLE"), completed.stderr


def test_without_a_url_it_is_the_hive_cli(tmp_path):
    (tmp_path / "rows").write_text("1\x01a\n")
    data_options = ["--data-dir", tmp_path / "data"]
    load = (
        f"create database d; create table d.t(n int, s string); load data local inpath '{tmp_path}/rows' into table d.t"
    )
    assert run_skep(*data_options, "-e", load).returncode == 0
    script = "select * from t where n = ${n}; set hive.cli.print.header=true; select s from t;\n!echo done"
    completed = run_skep(*data_options, "-S", "--database", "d", "-d", "n=1", "-e", script)
    assert (completed.stdout, completed.stderr) == ("1\ta\ns\na\ndone\n", "")


def test_shells_share_a_data_directory(tmp_path):
    def shell(sql):
        return subprocess.Popen([BINARY, "--data-dir", tmp_path, "-S", "-e", sql])

    shells = [shell(f"create table if not exists t(n int); insert into t values ({n})") for n in range(6)]
    assert [process.wait() for process in shells] == [0] * 6
    assert run_skep("--data-dir", tmp_path, "-e", "select count(*), sum(n) from t").stdout == "6\t15\n"


def test_a_running_server_is_used(skep):
    completed = run_skep(*skep.options, "-e", "create table t(n int)")
    assert skep.url in completed.stderr and skep.run("show tables") == [("t",)]
    skep.kill()
    assert run_skep(*skep.options, "-S", "-e", "show tables").stdout == "t\n"


def test_the_file_system_command(tmp_path):
    def run_fs(*arguments):
        return run_skep("fs", "--data-dir", tmp_path / "data", *arguments)

    (tmp_path / "it's here").write_text("a\nb\n")
    assert run_fs("-mkdir", "/in").returncode == run_fs("-put", tmp_path / "it's here", "/in").returncode == 0
    assert run_fs("-cat", "/in/*").stdout == "a\nb\n"
    assert (run_fs("-test", "-d", "/in").returncode, run_fs("-test", "-e", "/out").returncode) == (0, 1)
    assert "SnappyCodec" in run_skep("checknative").stdout


def test_at_a_terminal(skep, tmp_path):
    skep.run("create table visits(city_name string)")
    environment = {**os.environ, "HOME": str(tmp_path), "TERM": "xterm"}
    shell = pexpect.spawn(BINARY, ["-u", skep.url], env=environment, dimensions=(24, 60), encoding="utf-8", timeout=30)

    def send_keys(keys, expected_output):
        shell.expect_exact("\x1b[?2004h")  # The editor is ready for a new line.
        shell.send(keys)
        shell.expect(expected_output)

    send_keys("select count(*) total from vis\t\rwhere city_\t is null;\r", r"\| +0 \|[\s\S]*1 row selected")
    send_keys("select repeat('北', 100) wide, 1 n;\r", r"\| 北{25}… +\| 1 \|")
    send_keys(ENDLESS_QUERY.replace("\n", " ") + ";\r", r"\[ +\] +0%")
    shell.sendintr()
    shell.expect("Query was cancelled")
    send_keys("\x1b[A\x1b[A\r", "北…")
    send_keys("!q\r", pexpect.EOF)
    assert shell.wait() == 0 and "city_name" in (tmp_path / ".skep_history").read_text()


def test_only_the_shell_without_a_server_substitutes_the_environment(skep, tmp_path, monkeypatch):
    monkeypatch.setenv("RUN_DAY", "2021-03-05")
    script = ["-S", "--outputformat=plain", "-e", "# a comment\nselect '${env:RUN_DAY}'"]
    assert run_skep("--data-dir", tmp_path / "embedded", *script).stdout == "2021-03-05\n"
    assert "${env:RUN_DAY} is not available" in run_skep("-u", skep.url, *script).stderr
    monkeypatch.delenv("RUN_DAY")
    assert "${env:RUN_DAY} is not available" in run_skep("--data-dir", tmp_path / "embedded", *script).stderr


def test_sigint_cancels_a_statement_and_otherwise_terminates_the_shell(skep):
    def start_shell(sql):
        process = subprocess.Popen([BINARY, "-u", skep.url], stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        process.stdin.write(f"{sql};\n")
        process.stdin.flush()
        return process

    with start_shell(ENDLESS_QUERY) as shell:
        wait_until(lambda: requests.get(f"{skep.http}/api/v1/operations").json())
        shell.send_signal(signal.SIGINT)
        assert shell.wait() == 2 and "Query was cancelled" in shell.stderr.read()
    with start_shell("set a=b") as shell:
        assert any("affected" in line for line in shell.stderr)
        shell.send_signal(signal.SIGINT)
        assert shell.wait() == -signal.SIGINT


def test_the_password_prompt_disables_and_restores_echo(tmp_path):
    command = f"{BINARY} user add ada --data-dir {tmp_path} && stty -a"
    terminal = pexpect.spawn("sh", ["-c", command], encoding="utf-8", timeout=30)
    terminal.logfile_read = output = io.StringIO()
    for prompt in ["Password: ", "Again: "]:
        terminal.expect_exact(prompt)
        terminal.sendline("hidden-pw")
    terminal.expect(pexpect.EOF)
    assert "hidden-pw" not in output.getvalue() and "echo" in output.getvalue().split()
