"""Writes the directory of the agent that is on call for the shop."""

import json
import os
import shutil
import socket
from pathlib import Path

from bulkhead.common.errors import BulkheadError
from bulkhead.demo.shop_process import SKILL, ShopProcess

_PROVIDERS = {
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "azure-openai": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
}
_SETTINGS = """\
name = "demo"
listen = "127.0.0.1:{port}"
key = {{ file = "../master.key" }}
{model}
[connectors.shop]
kind = "http"
url = "{url}"
credential = {{ file = "shop.token" }}
description = "The shop. Its skill lists its routes."

[connectors.settings]
kind = "kubernetes"
kubeconfig = "kubeconfig"
description = "The shop's settings. It is not a whole cluster, so use curl as its skill says."
"""


def write(directory: Path, shop: ShopProcess, model: str) -> None:
    """`model` is the `[model]` table of agent.toml, or empty."""
    shutil.copytree(SKILL, directory / "skills" / "shop")
    # This takes the place of the shipped skill, whose triage would look for pods.
    shutil.copytree(SKILL.with_name("settings_skill"), directory / "skills" / "kubernetes")
    (directory / "shop.token").write_text(shop.token)
    kubeconfig = {
        "current-context": "shop",
        "contexts": [{"name": "shop", "context": {"cluster": "shop", "user": "shop"}}],
        "clusters": [{"name": "shop", "cluster": {"server": shop.settings_url}}],
        "users": [{"name": "shop", "user": {"token": shop.token}}],
    }
    (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
    (directory / "agent.toml").write_text(_SETTINGS.format(port=_free_port(), model=model, url=shop.url))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def model_table(model: str) -> str:
    """Return the `[model]` table of agent.toml for PROVIDER:NAME, from that provider's usual variables."""
    provider, _, name = model.partition(":")
    provider = provider.lower()
    if provider not in _PROVIDERS or not name:
        raise BulkheadError(f"--model takes PROVIDER:NAME, where the provider is one of {', '.join(_PROVIDERS)}.")
    key, url = _PROVIDERS[provider]
    if provider == "azure-openai" and not os.environ.get(url):
        raise BulkheadError(f"--model {model} needs ${url}.")
    if not os.environ.get(key) and not os.environ.get(url):
        raise BulkheadError(f"--model {model} needs ${key}, or ${url} for a server that takes no key.")
    lines = ["[model]", f'provider = "{provider}"', f"name = {json.dumps(name)}"]
    if os.environ.get(key):
        lines.append(f'credential = {{ env = "{key}" }}')
    if os.environ.get(url):
        lines += [f"base_url = {json.dumps(os.environ[url])}", "private = true"]
    return "\n".join(lines)
