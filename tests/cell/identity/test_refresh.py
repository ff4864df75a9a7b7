"""When tokens are fetched: the real client libraries against a token server on loopback, under a fake clock."""

import asyncio
import base64
import os
import time
from contextlib import nullcontext
from urllib.parse import parse_qsl

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from joserfc import jwk, jwt
from msgspec.structs import replace

from bulkhead.cell.identity import doctor, oauth
from bulkhead.cell.identity.credentials import Credentials
from bulkhead.cell.identity.schema import MIGRATIONS
from bulkhead.cell.messages.supervisor_identity import Authentication, AwsSecret, MissingSecret, Secrets, SiteSettings
from bulkhead.cell.supervisor.identity_settings import compile_for_identity
from bulkhead.cell.supervisor.sources import Sources
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc.message import plain, typed
from bulkhead.common.times import timestamp
from bulkhead.config.load import load
from bulkhead.store.database import Database
from tests.rig.certificates import Ca
from tests.rig.issuer import SECRET, Issuer, form

MINUTE = 60
KEY = rsa.generate_private_key(65537, 2048)
KEY_PEM = KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
).decode()
ENTRA = 'tenant = "t", client_id = "c", authority = "{url}", ca_file = "ca.pem"'
KINDS = {
    "managed-identity": ('client_id = "c"', 5),
    "workload-identity": (f'{ENTRA}, file = "federated"', 5),
    "client-secret": (f'{ENTRA}, file = "secret"', 5),
    "client-certificate": (f'{ENTRA}, file = "certificate.pem"', 5),
    "client-credentials": ('client_id = "c", token_url = "{url}/token", ca_file = "ca.pem", file = "secret"', 20),
    "github-app": (
        'app_id = 7, installation_id = 9, api_url = "{url}", ca_file = "ca.pem", file = "app.pem", repositories = ["shop"]',
        20,
    ),
    "oauth": ('provider = "github", client_id = "c", authority = "{url}", ca_file = "ca.pem"', 20),
}


class World:
    """Identity's credentials, read as the supervisor reads them."""

    def __init__(self, directory, monkeypatch, runner):
        self.directory, self.run, self.time = directory, runner.run, float(int(time.time()))
        monkeypatch.setattr(time, "time", lambda: self.time)  # The libraries read it too.
        self.issuer, self.platform = Issuer(time.time), Issuer(time.time, tls=False)
        monkeypatch.setattr(
            os, "environ", {"IDENTITY_ENDPOINT": f"{self.platform.url}/msi", "IDENTITY_HEADER": "platform"}
        )
        files = {"ca.pem": self.issuer.ca.pem, "secret": SECRET, "federated": "federated-1", "app.pem": KEY_PEM}
        files |= {
            "certificate.pem": Ca()._sign(Ca().name, KEY) + KEY_PEM,
            "account.key": base64.b64encode(bytes(64)).decode(),
        }
        for name, text in files.items():
            (directory / name).write_text(text)
        self.db = Database(str(directory / "people.db"), "ab" * 32, MIGRATIONS, "store")

    def start(self, kind, fields=None, url="https://orders.example.com", sites=()):
        credential = f'kind = "{kind}", {fields or KINDS[kind][0]}'.replace("{url}", self.issuer.url)
        config = f'[connectors.orders]\nkind = "http"\nurl = "{url}"\ncredential = {{ {credential} }}'
        (self.directory / "agent.toml").write_text(config)
        agent = load(self.directory)
        self.sources = Sources(agent, self.directory)
        settings = compile_for_identity(agent, self.sources.endpoints)
        settings.sites["orders"].update(sites)
        secrets = typed(plain(self.sources.secrets), Secrets)
        self.credentials = Credentials(settings, secrets.servers, self.db, time.time)
        self.source = self.credentials.source("orders")
        self.server = self.platform if kind == "managed-identity" else self.issuer
        if kind == "oauth" and not self.issuer.refresh_token:
            flow = self.run(oauth.DeviceFlow.begin(self.source.secret, time.time))
            self.run(self.source.login.replace(self.source.secret, self.run(flow.finish())))
        return self

    def credential(self, site=""):
        return self.run(self.credentials.credential("orders", site))

    def token(self, site=""):
        return dict(self.credential(site).headers)["authorization"].removeprefix("Bearer ")

    def wait(self, seconds, step=10):
        """Time passes, with no request for a credential."""

        async def ticks():
            for _ in range(seconds // step):
                self.time += step
                self.credentials.tick()
                await self.credentials.settled()

        self.run(ticks())


@pytest.fixture
def world(tmp_path, monkeypatch):
    with asyncio.Runner() as runner:
        made = World(tmp_path, monkeypatch, runner)
        with made.issuer, made.platform:
            yield made


@pytest.mark.parametrize("kind", KINDS)
def test_a_token_is_replaced_ahead_of_time_at_its_margin_and_not_before(world, kind):
    assert world.start(kind).token() == "minted-1-token"
    world.wait((60 - KINDS[kind][1]) * MINUTE - 20)
    assert (world.token(), len(world.server.issued)) == ("minted-1-token", 1)
    world.wait(30)
    assert len(world.server.issued) == 2
    assert world.token() == "minted-2-token"
    assert SECRET not in str(world.credential()), "the proxy gets the token, and never what it was exchanged for"


@pytest.mark.parametrize("kind", KINDS)
def test_many_waiters_share_one_refresh(world, kind):
    world.start(kind).token()
    world.time += 2 * 3600

    async def crowd():
        return await asyncio.gather(*(world.credentials.credential("orders") for _ in range(50)))

    assert {str(each.headers) for each in world.run(crowd())} == {str([("authorization", "Bearer minted-2-token")])}
    assert len(world.server.issued) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_refresh_keeps_the_good_token_backs_off_and_is_reported(world, kind):
    world.start(kind).token()
    world.server.down, before = True, len(world.server.received)
    world.wait(59 * MINUTE, step=2)
    assert world.token() == "minted-1-token"
    attempts = [each for each in world.server.received[before:] if "openid-configuration" not in each.path]
    assert 3 <= len(attempts) <= 12
    report = world.run(doctor.examine(world.source))
    assert "a refresh failed" in report.warning
    assert SECRET not in str(report)

    world.wait(2 * MINUTE)
    with pytest.raises(BulkheadError, match="no credential for `orders`") as caught:
        world.token()
    assert "AADSTS" not in str(caught.value)
    world.server.down = False
    world.wait(5 * MINUTE)
    assert world.token() == "minted-2-token"


@pytest.mark.extended
@pytest.mark.parametrize(("life", "most"), [(10 * MINUTE, 2 + 3600 // 300), (4, 2 + 3600 // 30), (0, 20)])
@pytest.mark.parametrize("kind", ["client-credentials", "oauth"])
def test_a_token_that_lives_less_than_its_margin_causes_no_loop(world, kind, life, most):
    world.issuer.life = life
    world.start(kind)
    for _ in range(20):
        with pytest.raises(BulkheadError) if not life else nullcontext():
            world.token()
    assert len(world.issuer.issued) <= 2
    world.wait(3600, step=1)
    assert len(world.issuer.issued) <= most


def test_each_site_has_its_own_token_and_no_other_audience_gets_one(world):
    world.start("client-secret", sites={"arm": SiteSettings("https://management.azure.com/")})
    with pytest.raises(BulkheadError, match="has no site"):
        world.token("https://vault.azure.net")
    assert [world.token(site) for site in ("", "arm", "")] == ["minted-1-token", "minted-2-token", "minted-1-token"]
    assert [form(each)["scope"] for each in world.issuer.issued] == [
        "https://orders.example.com/.default",
        "https://management.azure.com//.default",
    ]


def test_a_missing_key_for_aws_is_reported_as_missing_for_any_site(world):
    source = world.start("client-secret").source
    source.replace(Authentication(MissingSecret("AWS_KEY is not set.", "aws-key")))
    with pytest.raises(BulkheadError, match="AWS_KEY is not set"):
        world.credential("eu-west-1/ec2")


def test_doctor_hides_the_secret_of_a_roles_source_when_the_issuer_echoes_it(world):
    refusal = f"<Error><Code>InvalidIdentityToken</Code><Message>{SECRET} is no token</Message></Error>"
    world.issuer.answer = lambda _, out: out.reply(refusal, 400)
    sts = {"region": "eu-west-1", "sts_url": world.issuer.url, "ca": world.issuer.ca.pem}
    first = AwsSecret(kind="aws-web-identity", value=SECRET, **sts)
    source = world.start("client-secret").source
    source.replace(Authentication(AwsSecret(kind="aws-role", value=None, source=first, **sts)))
    assert "It said: … is no token" in world.run(doctor.examine(source)).problem


def test_each_entra_kind_proves_itself_in_its_own_way(world):
    for kind in ("managed-identity", "workload-identity", "client-secret", "client-certificate"):
        world.start(kind).token()
    (managed,), (workload, secret, certificate) = world.platform.issued, map(form, world.issuer.issued)
    assert (managed.headers["X-IDENTITY-HEADER"], managed.query["client_id"]) == ("platform", "c")
    assert (workload["client_assertion"], secret["client_secret"]) == ("federated-1", SECRET)
    assert (
        jwt.decode(certificate["client_assertion"], jwk.RSAKey.import_key(KEY_PEM), ["RS256", "PS256"]).claims["sub"]
        == "c"
    )


def test_a_replaced_token_file_is_used_at_once_even_during_a_back_off(world):
    world.start("workload-identity").issuer.down = True
    with pytest.raises(BulkheadError):
        world.token()
    world.issuer.down = False
    (world.directory / "federated").write_text("federated-2, which is longer")
    assert world.sources.refresh()
    world.credentials.replace(world.sources.secrets.servers)
    world.token()
    assert form(world.issuer.issued[0])["client_assertion"] == "federated-2, which is longer"


def test_a_secret_that_is_replaced_during_a_refresh_is_used_next(world):
    world.start("workload-identity")

    async def meanwhile():
        first = asyncio.create_task(world.credentials.credential("orders"))
        while not world.issuer.issued:
            await asyncio.sleep(0)
        secret = replace(world.source.secret, value="federated-2")
        world.credentials.replace({"orders": replace(world.source.authentication, secret=secret)})
        await first
        await world.credentials.settled()

    world.run(meanwhile())
    assert form(world.issuer.issued[-1])["client_assertion"] == "federated-2"


def test_a_github_app_signs_a_short_jwt_and_narrows_its_token(world):
    world.start("github-app").token()
    (request,) = world.issuer.issued
    claims = jwt.decode(request.headers["Authorization"].removeprefix("Bearer "), jwk.RSAKey.import_key(KEY_PEM)).claims
    assert (request.path, request.json, claims["iss"]) == (
        "/app/installations/9/access_tokens",
        {"repositories": ["shop"]},
        "7",
    )
    assert claims["iat"] < world.time < claims["exp"] <= claims["iat"] + 10 * MINUTE


def test_a_rotated_refresh_token_is_saved_before_its_access_token_is_used(world):
    world.start("oauth").token()
    world.db.execute("PRAGMA query_only = ON")
    world.wait(41 * MINUTE)
    assert (len(world.issuer.issued), world.token()) == (2, "minted-1-token")
    world.db.execute("PRAGMA query_only = OFF")
    world.wait(5 * MINUTE)
    assert (len(world.issuer.issued), world.token()) == (2, "minted-2-token")

    assert world.start("oauth").token() == "minted-2-token", "a restart costs no refresh"
    world.wait(40 * MINUTE)
    assert world.token() == "minted-3-token"


def test_a_login_does_not_follow_its_connector_to_another_address(world):
    world.start("oauth").token()
    with pytest.raises(BulkheadError, match="bulkhead login orders"):
        world.start("oauth", url="https://other.example.com").token()


def test_a_rejected_token_is_replaced_but_not_in_a_loop(world):
    world.start("client-credentials").token()

    async def rejected():
        world.credentials.rejected("orders")
        await world.credentials.settled()

    for _ in range(60):
        world.run(rejected())
        world.time += 1
    assert len(world.issuer.issued) == 2


def test_azure_devops_signs_in_at_entra_for_its_own_audience(world):
    world.start(
        "oauth", 'provider = "azure-devops", tenant = "t", client_id = "c", authority = "{url}", ca_file = "ca.pem"'
    ).token()
    first = world.issuer.received[0]
    assert (first.path, form(first)["scope"]) == (
        "/t/oauth2/v2.0/devicecode",
        "499b84ac-1321-427f-aa17-267ca6975798/.default offline_access",
    )


@pytest.mark.parametrize(
    "signer",
    ['file = "account.key"', f'ca_file = "ca.pem", delegate = {{ kind = "client-secret", {ENTRA}, file = "secret" }}'],
)
def test_a_blob_sas_is_for_one_container_for_an_hour_and_is_replaced_15_minutes_before(world, signer):
    first = world.start("blob-sas", signer, f"{world.issuer.url}/account/logs").credential()
    sas = dict(parse_qsl(first.query))
    assert (sas["sr"], sas["sp"], sas["spr"], sas["se"]) == (
        "c",
        "rl",
        "https",
        timestamp(world.time + 3600).replace(".000", ""),
    )
    assert ("skoid" in sas, first.masks, first.headers) == ("delegate" in signer, [sas["sig"]], [])
    if "delegate" in signer:
        assert form(world.issuer.issued[0])["scope"] == "https://storage.azure.com/.default"
    world.wait(45 * MINUTE - 20)
    assert world.credential().query == first.query
    world.wait(30)
    assert world.credential().query != first.query
