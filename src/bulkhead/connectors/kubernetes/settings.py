import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from bulkhead.common.types import Json
from bulkhead.config.aws import AnyAwsCredential
from bulkhead.config.base import AnyCase, LocalPath, OneOrMore, mistake
from bulkhead.config.connectors import ConnectorSettings
from bulkhead.config.rules import Rule
from bulkhead.connectors.base.kind import Trust


def _resource(text: str) -> str:
    # A deny rule for `pod` or `deploy` would match nothing, and nobody would be told.
    if not re.fullmatch(r"[a-z0-9-]+(?<!s)s(\.[a-z0-9.-]+)?(/[a-z0-9-]+)?", text.lower()):
        raise ValueError('must be a plural as in RBAC, such as "pods", "deployments.apps" or "deployments/scale"')
    return text.lower()


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+", text.lower()):
        raise ValueError("must be a namespace's name. For all of them, leave the key out")
    return text.lower()


Verb = Annotated[Literal["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"], AnyCase]
Resource = Annotated[str, AfterValidator(_resource)]
Namespace = Annotated[str, AfterValidator(_namespace)]


class KubernetesRule(Rule):
    verb: Annotated[tuple[Verb, ...], OneOrMore, Field(min_length=1)] | None = None
    resource: Annotated[tuple[Resource, ...], OneOrMore, Field(min_length=1)] | None = None
    namespace: Annotated[tuple[Namespace, ...], OneOrMore, Field(min_length=1)] | None = None


class KubernetesConnector(ConnectorSettings):
    rule = KubernetesRule
    requests_per_second: float = Field(50, gt=0)
    # Several files are merged, as those of KUBECONFIG are.
    kubeconfig: Annotated[tuple[LocalPath, ...], OneOrMore, Field(min_length=1)]
    context: str | None = None
    plain_http: bool = False
    exec_paths: tuple[LocalPath, ...] = ()
    exec_cache_paths: tuple[LocalPath, ...] = ()
    exec_env: tuple[str, ...] = ()
    # With these two, identity makes EKS's tokens itself, and the kubeconfig's user is not used.
    eks_cluster: str | None = Field(None, pattern=r"^[\w-]+$", max_length=100)
    credential: AnyAwsCredential | None = None

    @model_validator(mode="after")
    def _both_for_eks(self) -> Self:
        if bool(self.eks_cluster) != bool(self.credential):
            raise mistake("credential" if self.eks_cluster else "eks_cluster", "is required, to sign in to EKS")
        return self

    def addressing(self) -> Json:
        """The address is in the kubeconfig, which only identity gets. Most clusters' addresses are private."""
        return {"trust": Trust(private=True, plain_http=self.plain_http)}


SETTINGS = KubernetesConnector
