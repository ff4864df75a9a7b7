"""What an error from the model's libraries means: whether to wait, what to change, and what to tell a person. Pure."""

import re

from pydantic_ai import exceptions

from bulkhead.cell.runtime.model.client import Api
from bulkhead.cell.runtime.model.failure import Filtered, ModelFailure, Overflow
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json
from bulkhead.config import agent

# Compatible servers each have their own words, and the library knows only the big providers'.
_OVERFLOW = re.compile(
    r"(?i)context.(size|length|window)|(prompt|input|request|messages?) (is |are )?too (long|large)"
    r"|too many (input )?tokens|maximum (number of tokens|prompt length)|input token count|token limit|`inputs` tokens"
)
_FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
_WANTS_RESPONSES = re.compile(r"(?i)v1/responses|responses api|chatCompletion operation does not work")
_LACKS_RESPONSES = re.compile(
    r"(?i)(not supported|unsupported|does not (work|support)).{0,80}(responses|specified model)"
    r"|responses.{0,40}(not (supported|enabled)|does not work)|model (is )?not supported"
    r"|operation is (un|not )supported"
)
_LACKS_STREAMS = re.compile(r"(?i)\bstream(ing|_options)?\b")
_LACKS_TOOLS = re.compile(r"(?i)(not support|unsupported).{0,30}tool|tool.{0,40}(not supported|requires)|--jinja")
_PASSING = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelEmptyResponseError,
)

TOOL_ADVICE = (
    "Choose a model that can call tools, and switch tool calling on in its server: --jinja for llama.cpp, or "
    "--enable-auto-tool-choice and --tool-call-parser for vLLM."
)


def timed_out(error: Exception) -> bool:
    """Whether the server was silent for `timeout_seconds`. A 408 is the server's own word, and may come at once."""
    return isinstance(error, exceptions.ModelTimeoutError) and not isinstance(error, exceptions.ModelHTTPError)


def may_pass(error: Exception) -> bool:
    """Whether waiting may help. A time-out has been waited for already."""
    if timed_out(error) or _overflowed(error) or _from_template(error):
        return False
    if _details(error).get("type") == "bulkhead":
        return _details(error).get("code") == "unreachable"
    if isinstance(error, exceptions.ModelHTTPError) and error.status_code == 501:
        return False
    if _details(error).get("type") == "validationException":  # Bedrock can find a request wrong in mid-stream.
        return False
    # An error in mid-stream comes after the request was accepted, so it is the server's unless it says otherwise.
    unexplained = type(error) is exceptions.ModelAPIError and error.in_stream and not _filtered(error)
    return isinstance(error, _PASSING) or unexplained


def is_recoverable(error: Exception) -> bool:
    """Whether waiting, or a change to the conversation, may help."""
    return may_pass(error) or _overflowed(error) or _filtered(error)


def wants_other_api(error: Exception, api: Api, settings: agent.Model) -> bool:
    if api == "messages" or not isinstance(error, exceptions.ModelHTTPError):
        return False
    if error.status_code not in (400, 404, 405):
        return False
    if api == "chat":
        return bool(_WANTS_RESPONSES.search(_said(error)))
    no_such_route = error.status_code != 400 and not _names_the_model(error, settings)
    return no_such_route or bool(_LACKS_RESPONSES.search(_said(error)))


def refuses_streams(error: Exception) -> bool:
    if not isinstance(error, exceptions.ModelHTTPError) or error.in_stream:
        return False
    return error.status_code in (400, 422) and bool(_LACKS_STREAMS.search(str(error.body)))


def explain(error: Exception, api: Api, settings: agent.Model) -> ModelFailure:
    model, said, details = f"The model {settings.name}", _said(error), _details(error)
    if details.get("type") == "bulkhead":
        return ModelFailure(said, down=details.get("code") != "refused")
    if timed_out(error):
        limit = f"model.timeout_seconds, which is {settings.timeout_seconds:g}"
        return ModelFailure(f"{model} did not answer within {limit}.", down=True)
    if _filtered(error):
        return filtered(settings)
    if details.get("type") == "unusable":
        return ModelFailure(f"{model} gave no usable reply: {said}. Check model.base_url.", down=True)
    if isinstance(error, exceptions.ModelConnectionError) and not isinstance(error, exceptions.ModelHTTPError):
        message = f"The connection to the model {settings.name} broke before its reply was whole."
    elif isinstance(error, exceptions.ModelAPIError) and error.in_stream:
        message = f"{model} broke off its reply: {said.rstrip('.')}."
    elif isinstance(error, exceptions.ModelHTTPError):
        message = f"{model} answered {error.status_code}: {said.rstrip('.')}."
    elif "OpenAIResponsesModel" in said:
        return ModelFailure(f'{model} takes tools only on the Responses API. Set model.api to "auto".', down=True)
    else:
        message = f"{model} gave no usable reply: {said.rstrip('.')}."
    if _overflowed(error):
        return Overflow(f"{message} Lower model.context_tokens to the window that the server gives it.")
    # An advice names a setting or an account that is wrong for every conversation.
    advice = _advice(error, api, settings)
    return ModelFailure(f"{message} {advice}".strip(), down=bool(advice) or may_pass(error))


def filtered(settings: agent.Model) -> Filtered:
    return Filtered(
        f"The content filter of the model {settings.name} refused this conversation. Logs and commands often trip "
        "such a filter: ask its provider for a looser one, as with a custom content filter on an Azure deployment."
    )


def retirement(profile: Json) -> str:
    """Return a warning if the library's table says that the provider has deprecated the model."""
    if not (notice := profile.get("deprecation")):
        return ""
    when = f", with {notice.retirement_date} as its last day" if notice.retirement_date else ""
    instead = f" Set model.name to another, such as {notice.replacement}." if notice.replacement else ""
    return f"Its provider has deprecated it{when}.{instead}"


def _advice(error: Exception, api: Api, settings: agent.Model) -> str:
    said = _said(error)
    if settings.provider == "bedrock":
        from bulkhead.cell.runtime.model import bedrock

        code = f"{_details(error).get('type')} {_details(error).get('code')}"
        if cure := bedrock.advice(error, said, code, settings):
            return cure
    if isinstance(error, exceptions.ModelQuotaExceededError):
        return "Waiting will not help: check the account's credit and spending limits."
    if isinstance(error, exceptions.ModelAuthenticationError) or re.search(r"(?i)api.key", said):
        return "Check model.credential, and that it may use this model."
    if _LACKS_TOOLS.search(said) and not _WANTS_RESPONSES.search(said):
        return TOOL_ADVICE
    if _names_the_model(error, settings):
        if settings.provider == "azure-openai":
            return "Check model.name. On Azure it is the deployment's."
        return "Check model.name."
    if wants_other_api(error, api, settings):
        other = "responses" if api == "chat" else "chat"
        return f'Check model.base_url, or set model.api to "{other}".'
    if isinstance(error, exceptions.ModelHTTPError) and error.status_code in (404, 405):
        if api == "chat" and settings.provider == "openai":
            return (
                f"Check model.base_url, which usually ends in /v1. The request went to {settings.url}/chat/completions."
            )
        return "Check model.name and model.base_url."
    if settings.effort and re.search(r"(?i)effort|think|reasoning", said):
        return "Change model.effort, or leave it out."
    return ""


def _names_the_model(error: Exception, settings: agent.Model) -> bool:
    """Whether the server says that it has no model of that name."""
    if _details(error).get("code") in ("model_not_found", "DeploymentNotFound"):
        return True
    if isinstance(error, exceptions.ModelNotFoundError):
        return settings.name in _said(error) and not _WANTS_RESPONSES.search(_said(error))
    return bool(re.search(r"(?i)(invalid|unknown|not a valid) model", _said(error)))


def _overflowed(error: Exception) -> bool:
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return True
    if not isinstance(error, exceptions.ModelAPIError) or isinstance(error, exceptions.ModelRateLimitError):
        return False
    if _details(error).get("type") == "throttlingException":  # In a stream, Bedrock says "Too many tokens".
        return False
    too_large = isinstance(error, exceptions.ModelHTTPError) and error.status_code == 413
    return too_large or bool(_OVERFLOW.search(f"{error.body} {_said(error)}"))


def _filtered(error: Exception) -> bool:
    details = _details(error)
    flagged = isinstance(details.get("metadata"), dict) and "flagged_input" in details["metadata"]
    return isinstance(error, exceptions.ContentFilterError) or details.get("code") in _FILTER_CODES or flagged


def _from_template(error: Exception) -> bool:
    """llama.cpp answers 500 when a chat template refuses the conversation, or it lacks a flag."""
    return bool(re.search(r"(?i)jinja", _said(error)))


def _details(error: Exception) -> Json:
    """Return the error object in a reply's body. Gemini puts it in a list."""
    body = getattr(error, "body", None)
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and "error" in body:
        body = body["error"]
    if isinstance(body, dict):
        return body
    return {"message": body} if body and isinstance(error, exceptions.ModelHTTPError) else {}


def _said(error: Exception) -> str:
    details = _details(error)
    said = details.get("message") or details.get("Message") or details.get("detail") or details
    if not said:
        said = "nothing more" if isinstance(error, exceptions.ModelHTTPError) else getattr(error, "message", str(error))
    # A load balancer in front of the model answers with a page, whose title says it all.
    title = re.search(r"(?i)<title>([^<]+)</title>", str(said))
    return one_line(title[1] if title else str(said), 600)
