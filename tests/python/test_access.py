"""Passwords, LDAP, TLS, ownership, local paths, origins and the audit log."""

import json
import os
import shutil
import socket
import subprocess

import pytest
import requests
from harness import run_beeline, run_skep, run_statements, wait_until
from postgres import find_free_port
from pyhive import exc
from TCLIService import ttypes
from thrift.transport.TTransport import TTransportException

pytestmark = pytest.mark.sqlite_only


def add_user(directory, name, password):
    assert run_skep("user", "add", name, "--data-dir", directory, stdin=password + "\n").returncode == 0


def connect(skep, user, password=None, **options):
    return skep.connect(username=user, password=password or f"{user}-pw", auth="LDAP", **options)


def send_rest_request(skep, user, method, path, **request):
    return requests.request(method, f"{skep.http}/api/v1/{path}", auth=(user, f"{user}-pw"), json=request or None)


@pytest.fixture
def secured_server(start_skep, tmp_path):
    for user in ["ada", "bob", "hue"]:
        add_user(tmp_path / "data", user, f"{user}-pw")
    return start_skep("--auth", "password", "--proxy-user", "hue", "--admin", "hue")


def test_every_front_end_requires_the_password(secured_server):
    assert run_statements(connect(secured_server, "ada"), "select current_user()") == [("ada",)]
    for user, password in [("ada", "bob-pw"), ("eve", "eve-pw")]:
        with pytest.raises(TTransportException, match="user name or password is wrong"):
            connect(secured_server, user, password)
    with pytest.raises(exc.OperationalError, match="user name or password is wrong"):
        secured_server.connect(username="ada", auth="NOSASL")
    for url in [secured_server.url, secured_server.url + ";auth=noSasl", secured_server.http_url]:
        codes = [
            run_skep("-u", url, "-n", "ada", "-p", password, "-e", "select 1").returncode
            for password in ["ada-pw", "x"]
        ]
        assert codes == [0, 2], url
    for path in ["", "metrics", "api/v1/databases", "api/v1/openapi.json"]:
        assert requests.get(f"{secured_server.http}/{path}").status_code == 401
    assert requests.get(f"{secured_server.http}/health").json()["status"] == "ok"
    # JDBC sends only the cookie after its first call.
    assert (
        "ada"
        in run_beeline("-u", secured_server.http_url, "-n", "ada", "-p", "ada-pw", "-e", "select current_user()").stdout
    )


def test_the_password_file_takes_effect_immediately(secured_server):
    passwords = secured_server.data / "passwords"
    assert "ada-pw" not in passwords.read_text() and passwords.stat().st_mode & 0o77 == 0
    assert send_rest_request(secured_server, "ada", "GET", "databases").ok
    run_skep("user", "remove", "ada", *secured_server.options)
    assert send_rest_request(secured_server, "ada", "GET", "databases").status_code == 401
    assert run_skep("user", "list", *secured_server.options).stdout == "bob\nhue\n"
    assert run_skep("user", "add", "eve", *secured_server.options, stdin="\n").returncode == 1


def test_sessions_and_operations_belong_to_their_user(secured_server):
    session = send_rest_request(secured_server, "ada", "POST", "sessions").json()["id"]
    operation = send_rest_request(secured_server, "ada", "POST", "operations", sql="select 1", session=session).json()[
        "id"
    ]
    assert send_rest_request(secured_server, "bob", "POST", "query", sql="select 1", session=session).status_code == 404
    for method, suffix in [("GET", ""), ("GET", "/rows"), ("POST", "/cancel"), ("DELETE", "")]:
        assert send_rest_request(secured_server, "bob", method, f"operations/{operation}{suffix}").status_code == 404
    for listing in ["sessions", "operations"]:
        assert [
            len(send_rest_request(secured_server, user, "GET", listing).json()) for user in ["ada", "bob", "hue"]
        ] == [1, 0, 1]
    assert send_rest_request(secured_server, "hue", "GET", f"operations/{operation}/rows").status_code == 404

    ada, bob = connect(secured_server, "ada"), connect(secured_server, "bob")
    response = bob.client.ExecuteStatement(ttypes.TExecuteStatementReq(ada.sessionHandle, "select 1"))
    assert "Invalid SessionHandle" in response.status.errorMessage


def test_only_proxy_users_impersonate(secured_server):
    as_bob = {"hive.server2.proxy.user": "bob"}
    assert run_statements(connect(secured_server, "hue", configuration=as_bob), "select current_user()") == [("bob",)]
    with pytest.raises(exc.OperationalError, match="not allowed to impersonate bob"):
        connect(secured_server, "ada", configuration=as_bob)
    completed = run_skep("-u", secured_server.http_url + "%3FdoAs=bob", "-n", "ada", "-p", "ada-pw", "-e", "select 1")
    assert "not allowed to impersonate bob" in completed.stderr


def test_the_audit_log_records_users_and_statements_without_secrets(secured_server):
    run_statements(
        connect(secured_server, "hue", configuration={"hive.server2.proxy.user": "bob"}),
        "set store.password=hush",
        "select 1",
    )
    send_rest_request(secured_server, "eve", "GET", "databases")
    text = (secured_server.data / "audit.log").read_text()
    *_, statement, failed_login = map(json.loads, text.splitlines())
    assert [statement[key] for key in ["login", "user", "sql", "state"]] == ["hue", "bob", "select 1", "finished"]
    assert (failed_login["event"], failed_login["login"]) == ("failed_login", "eve")
    visible_text = (
        text
        + send_rest_request(secured_server, "hue", "GET", "operations").text
        + send_rest_request(secured_server, "hue", "GET", "sessions").text
    )
    assert "hush" not in visible_text and "-pw" not in visible_text + secured_server.log.read_text()


@pytest.fixture
def key_pair(tmp_path):
    """A self-signed certificate for loopback, and its key."""
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    create = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1", *extensions]
    subprocess.run([*create, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


@pytest.fixture
def ldap_urls(tmp_path, key_pair):
    """The URLs of a temporary OpenLDAP with one user. It treats a bind without a password as anonymous."""
    (tmp_path / "slapd.conf").write_text(f"""allow bind_anon_dn
TLSCertificateFile {key_pair[0]}
TLSCertificateKeyFile {key_pair[1]}
database ldif
directory {tmp_path}
suffix "cn=people"
rootdn "cn=ada,cn=people"
rootpw ada-pw
""")
    urls = {scheme: f"{scheme}://127.0.0.1:{(port := find_free_port())}" for scheme in ["ldap", "ldaps"]}
    slapd = shutil.which("slapd", path=os.environ["PATH"] + ":/usr/sbin")
    process = subprocess.Popen([slapd, "-d", "0", "-f", tmp_path / "slapd.conf", "-h", " ".join(urls.values())])

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening)
    yield urls
    process.terminate()
    process.wait()


@pytest.mark.parametrize("scheme", ["ldap", "ldaps"])
def test_ldap(start_skep, ldap_urls, key_pair, scheme):
    options = ["--ldap-url", ldap_urls[scheme], "--ldap-user-pattern", "cn=%s,cn=people"]
    skep = start_skep(*options, environment={"SSL_CERT_FILE": str(key_pair[0])})
    assert run_statements(connect(skep, "ada"), "select current_user()") == [("ada",)]
    assert requests.get(f"{skep.http}/api/v1/databases", auth=("cn=ada,cn=people", "ada-pw")).ok
    for login in [("ada", "wrong"), ("ada", ""), ("bob", "ada-pw"), ("ada,cn=people", "ada-pw")]:
        assert requests.get(f"{skep.http}/api/v1/databases", auth=login).status_code == 401, login


def test_ldaps_rejects_an_untrusted_certificate(start_skep, ldap_urls):
    skep = start_skep("--ldap-url", ldap_urls["ldaps"], "--ldap-user-pattern", "cn=%s,cn=people")
    with pytest.raises(TTransportException):
        connect(skep, "ada")
    assert "certificate" in skep.log.read_text()


def test_ldap_configured_by_hive_settings(start_skep, ldap_urls):
    prefix = "--hiveconf=hive.server2.authentication"
    options = [f"{prefix}=LDAP", f"{prefix}.ldap.url={ldap_urls['ldap']}"]
    skep = start_skep(*options, f"{prefix}.ldap.baseDN=cn=people", f"{prefix}.ldap.guidKey=cn")
    assert (
        send_rest_request(skep, "ada", "GET", "databases").ok
        and send_rest_request(skep, "bob", "GET", "databases").status_code == 401
    )
    for pattern, user in [("cn=%s,cn=staff:cn=%s,cn=people", "ada"), ("cn=%s,cn=staff", "cn=ada,cn=people")]:
        server = start_skep(*options, f"{prefix}.ldap.userDNPattern={pattern}")
        assert run_statements(connect(server, user, "ada-pw"), "select current_user()") == [(user,)]
    assert "groupFilter" in run_skep("serve", *skep.options, *options, f"{prefix}.ldap.groupFilter=staff").stderr


def test_tls_on_both_ports(start_skep, key_pair, tmp_path):
    (certificate, key), store = key_pair, tmp_path / "trusted.jks"
    trust = ["keytool", "-importcert", "-noprompt", "-storetype", "JKS", "-storepass", "changeit"]
    subprocess.run([*trust, "-file", certificate, "-keystore", store], check=True, capture_output=True)
    skep = start_skep("--tls-cert", certificate, "--tls-key", key, "--allow-local", tmp_path)

    assert requests.get(f"{skep.http}/health", verify=certificate).ok
    for url in [skep.url, skep.http_url + ";ssl=true"]:
        assert run_skep("-u", f"{url};sslCertificate={certificate}", "-e", "select 1").returncode == 0
        assert "certificate" in run_skep("-u", url, "-e", "select 1").stderr
        assert (
            "42"
            in run_beeline(
                "-u", f"{url};sslTrustStore={store};trustStorePassword=changeit", "-e", "select 6 * 7"
            ).stdout
        )
    with pytest.raises(TTransportException, match="needs TLS"):
        skep.connect()
    completed = run_skep("-u", f"{skep.url};sslCertificate={certificate}", "-e", f"dfs -cat file://{key}")
    assert "belongs to the server" in completed.stderr


def test_a_public_bind_address_requires_an_auth_option(tmp_path):
    completed = run_skep("serve", "--data-dir", tmp_path, "--bind", "0.0.0.0", "--port", "0", "--http-port", "0")
    assert completed.returncode == 1 and "--auth none" in completed.stderr


def test_cross_origin_requests_are_rejected(skep):
    def get_status(**headers):
        return requests.post(f"{skep.http}/api/v1/query", json={"sql": "select 1"}, headers=headers).status_code

    assert get_status() == get_status(Origin=skep.http) == get_status(Host=f"localhost:{skep.http_port}") == 200
    assert (
        get_status(Origin="http://other.example")
        == get_status(Origin="null")
        == get_status(Origin="http://127.0.0.1:1")
        == 403
    )
    assert get_status(Host="other.example") == get_status(Host="other.example", Origin="http://other.example") == 403


def test_statements_stay_inside_the_allowed_directories(skep, tmp_path):
    forbidden_directory = tmp_path / "closed"
    forbidden_directory.mkdir()
    (forbidden_directory / "rows").write_text("1\n")
    (skep.local_directory / "link").symlink_to(forbidden_directory)
    skep.run("create table t(n int) partitioned by (p string)")
    for location in [forbidden_directory, skep.local_directory / "link", skep.local_directory / "../closed"]:
        for sql in [
            f"load data local inpath '{location}/rows' into table t partition (p='a')",
            f"load data inpath 'file://{location}/*' into table t partition (p='a')",
            f"create external table e(n int) location 'file://{location}'",
            f"create database d location 'file://{location}'",
            f"alter table t add partition (p='a') location 'file://{location}'",
            f"alter table t set location 'file://{location}'",
            f"create table a stored as avro tblproperties ('avro.schema.url'='file://{location}/rows')",
            f"insert overwrite local directory '{location}' select 1",
            f"dfs -cat file://{location}/rows",
            f"add file {location}/rows",
        ]:
            with pytest.raises(exc.OperationalError, match="--allow-local"):
                skep.run(sql)
    with pytest.raises(exc.OperationalError, match="--allow-local"):
        skep.run(f"create external table e(n int) location 'file://{skep.local_directory}'", "select * from e")
    for sql in ["dfs -cat /../metastore.db", f"dfs -cat file://{skep.data}/metastore.db", "create table `../x`(n int)"]:
        with pytest.raises(exc.OperationalError):
            skep.run(sql)
    skep.run("insert into t partition (p) values (1, '../../../x')")
    assert [path.name for path in (skep.warehouse / "t").iterdir()] == ["p=..%2F..%2F..%2Fx"]
    assert [path.name for path in forbidden_directory.iterdir()] == ["rows"]
