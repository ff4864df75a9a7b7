"""moto's server on loopback, which checks each request's signature and IAM policy."""

import json
import subprocess
import sys

import botocore.session
import httpx2
from botocore.config import Config

from tests.rig.network import PLAIN, free_port, listens
from tests.rig.programs import until

ACCOUNT, REGION = "123456789012", "eu-west-1"


def client(service, url, keys=("made-up", "made-up"), region=REGION, **options):
    """It reads no file of this machine, and has no chain of defaults."""
    nothing = {"config_file": (None, None, "/dev/null", None), "credentials_file": (None, None, "/dev/null", None)}
    session = botocore.session.Session(nothing | {"profile": (None, None, None, None)})
    config = Config(retries={"total_max_attempts": 1}, proxies={}, s3={"addressing_style": "path"}, **options)
    return session.create_client(service, region, None, True, None, url, *keys, config=config)


def policy(*statements):
    listed = [{"Effect": effect, "Action": action, "Resource": "*"} for effect, action in statements]
    return json.dumps({"Version": "2012-10-17", "Statement": listed})


class Moto:
    def __enter__(self):
        self.port, self.keys, self._clients = free_port(), ("made-up", "made-up"), {}
        self.url = f"http://127.0.0.1:{self.port}"
        env = {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            until(self._listens, 120)
            self.keys = self.user("admin", ("Allow", "*"))
            self._clients.clear()
            self._check_signatures()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def __getitem__(self, service):
        if service not in self._clients:
            self._clients[service] = client(service, self.url, self.keys)
        return self._clients[service]

    def user(self, name, *statements):
        """Returns the new user's access key and secret key."""
        self["iam"].create_user(UserName=name)
        self["iam"].put_user_policy(UserName=name, PolicyName="own", PolicyDocument=policy(*statements))
        key = self["iam"].create_access_key(UserName=name)["AccessKey"]
        return key["AccessKeyId"], key["SecretAccessKey"]

    def role(self, name):
        trust = {"Effect": "Allow", "Principal": {"AWS": "*"}, "Action": "sts:AssumeRole"}
        document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
        made = self["iam"].create_role(RoleName=name, AssumeRolePolicyDocument=document)
        self["iam"].put_role_policy(RoleName=name, PolicyName="own", PolicyDocument=policy(("Allow", "*")))
        return made["Role"]["Arn"]

    def connector(self, name, credential, more=""):
        return (
            f'[connectors.{name}]\nkind = "aws"\nregions = ["{REGION}"]\nendpoint_url = "{self.url}"\n'
            f"credential = {{ {credential} }}\n{more}\n"
        )

    def _listens(self):
        assert self.process.poll() is None
        return listens(self.port)

    def _check_signatures(self):
        httpx2.post(f"{self.url}/moto-api/reset-auth", content="0", timeout=60, **PLAIN).raise_for_status()
