"""`bulkhead init --aws`: the connector, and a read-only IAM policy for it. It contacts nothing and reads no profile."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from bulkhead.common.errors import BulkheadError
from bulkhead.common.types import Json
from bulkhead.config.base import nearest
from bulkhead.connectors.aws.settings import AwsConnector

# What each source of keys needs besides its options, and to what its owner attaches the policy.
_SOURCES: dict[str, tuple[dict[str, str], str]] = {
    "aws-instance-role": ({}, "the role of this machine's instance profile"),
    "aws-pod-identity": ({}, "the role of the pod's Pod Identity association"),
    "aws-web-identity": ({"file": "/var/run/secrets/eks.amazonaws.com/serviceaccount/token"}, "its role"),
    "aws-profile": ({}, "the profile's role or permission set"),
    "aws-key": ({"file": "secrets/aws.key"}, "the key's user"),
}
_OPTIONS = {
    "regions": "--region",
    "accounts": "--account",
    "role_arn": "--role-arn",
    "access_key_id": "--access-key-id",
}


@dataclass(frozen=True)
class AwsScope:
    """Where the agent may reach, and with which credential."""

    regions: list[str]
    accounts: list[str]
    credential: Json

    @classmethod
    def of(cls, regions: list[str], accounts: list[str], credential: Json) -> "AwsScope":
        """Check the values of the command's options. A list may also be given with commas."""
        regions, accounts = (",".join(each).replace(",", " ").split() for each in (regions, accounts))
        if not regions:
            raise BulkheadError("--aws needs a --region, such as eu-west-1, for each region that it may reach.")
        try:
            table = {"kind": "aws", "regions": regions, "accounts": accounts, "credential": credential}
            checked = AwsConnector.model_validate(table, context=Path())
        except ValidationError as error:
            # The credential takes its region from the connector, so its error would only repeat that one.
            first = min(error.errors(), key=lambda each: "credential" in each["loc"])
            option = next((_OPTIONS[key] for key in _OPTIONS if key in first["loc"]), "--credential")
            problem = first["msg"].removeprefix("Value error, ") if first["type"] == "value_error" else "is not valid"
            example = ". It looks like arn:aws:iam::123456789012:role/bulkhead" if option == "--role-arn" else ""
            raise BulkheadError(f"{option} {problem}{example}.") from None
        return cls(list(dict.fromkeys(checked.regions)), list(dict.fromkeys(checked.accounts)), credential)

    @property
    def table(self) -> str:
        accounts = f"accounts = {json.dumps(self.accounts)}" if self.accounts else '# accounts = ["123456789012"]'
        return (
            '\n[connectors.aws]             # inside the sandbox, aws and boto3 just work\nkind = "aws"\n'
            f"regions = {json.dumps(self.regions)}\n{accounts}\ncredential = {_inline(self.credential)}\n"
        )

    @property
    def holder(self) -> str:
        """Say to what the policy is attached."""
        return str(self.credential.get("role_arn") or _SOURCES[self.credential["kind"]][1])

    def further_steps(self, directory: Path) -> list[str]:
        source, steps = self.credential.get("source", self.credential), []
        if "source" in self.credential:
            steps.append(f"That role must trust {_SOURCES[source['kind']][1]}, which needs sts:AssumeRole on it.")
        if source["kind"] == "aws-key":
            steps.append(f"Put the secret key in {directory / source['file']}.")
        return steps

    def policy(self) -> str:
        """Return the policy's JSON, with a line for each service."""
        actions = tomllib.loads(Path(__file__).with_name("init_aws_policy.toml").read_text())
        condition = json.dumps({"StringEquals": {"aws:RequestedRegion": self.regions}})
        regional = _statement(actions["regional"], f' "Condition": {condition},')
        return f'{{"Version": "2012-10-17", "Statement": [\n{regional},\n{_statement(actions["global"])}\n]}}'


def credential_of(kind: str | None, profile: str | None, access_key_id: str | None, role_arn: str | None) -> Json:
    """Return the credential's table. With a role, any source but a web identity assumes that role."""
    if not kind and profile:
        kind = "profile"
    elif not kind and access_key_id:
        kind = "key"
    names = [each.removeprefix("aws-") for each in _SOURCES]
    if not kind:
        raise BulkheadError(f"--aws needs a --credential, since it searches for none: {', '.join(names)}.")
    if (kind := kind.lower().removeprefix("aws-")) == "role":
        raise BulkheadError("Give the role with --role-arn, and the credential that assumes it with --credential.")
    if kind not in names:
        raise BulkheadError(f"--credential is unknown. {nearest(kind, names)}")
    for option, value, its_kind in (("--profile", profile, "profile"), ("--access-key-id", access_key_id, "key")):
        if bool(value) != (kind == its_kind):
            raise BulkheadError(f"{option} and --credential {its_kind} go together.")
    given = {"kind": f"aws-{kind}", "profile": profile, "access_key_id": access_key_id}
    source = {key: value for key, value in given.items() if value} | _SOURCES[f"aws-{kind}"][0]
    if kind != "web-identity":
        return {"kind": "aws-role", "role_arn": role_arn, "source": source} if role_arn else source
    if not role_arn:
        raise BulkheadError("--credential web-identity needs a --role-arn.")
    return source | {"role_arn": role_arn}


def _statement(actions: dict[str, str], more: str = "") -> str:
    lines = (", ".join(f'"{prefix}:{name}"' for name in names.split()) for prefix, names in actions.items())
    return f'  {{"Effect": "Allow", "Resource": "*",{more} "Action": [\n    ' + ",\n    ".join(lines) + "\n  ]}"


def _inline(value: Json | str) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return "{ " + ", ".join(f"{key} = {_inline(each)}" for key, each in value.items()) + " }"
