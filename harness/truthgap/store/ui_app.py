"""MLflow's server, as the plugin that `truthgap ui` starts: the same UI, behind a token, with other defaults.

Loopback is open to every user of the machine, so each request must carry the token. MLflow keeps its defaults in the
browser, where no link can set them. Without ours, clicking a run leads into the views for language models, and an
assistant's panel covers the metrics. A view that a link names is lost at Back or a reload, so each experiment's view
is made the browser's own instead, once: the user's changes to it then last too.
"""

import json
import os
from secrets import compare_digest

from flask import Response, request
from mlflow.server import app as pages
from mlflow.server.fastapi_app import app as mlflow_app
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from truthgap.store.connection import HOME_VARIABLE, TOKEN_VARIABLE, VIEW_TAG

_REFUSAL = "This UI needs its token. Open the link that `truthgap ui` printed; other links then work in this browser."
_DEFAULTS = {"mlflow.workflowType_v1": '"machine_learning"', "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": "true"}
_SCRIPT = f"""<script>
for (const [key, value] of Object.entries({json.dumps(_DEFAULTS)})) localStorage[key] ??= value;
location.hash ||= {json.dumps(os.environ.get(HOME_VARIABLE, ""))};
{{
  const request = new XMLHttpRequest();
  // Waited for, since MLflow reads its state as it starts.
  request.open("GET", "ajax-api/2.0/mlflow/experiments/search?max_results=1000", false);
  request.send();
  for (const experiment of JSON.parse(request.responseText).experiments ?? []) {{
    const view = experiment.tags?.find(tag => tag.key === "{VIEW_TAG}")?.value;
    // Another store on this port has experiments of the same ids.
    const id = experiment.experiment_id, given = `${{experiment.creation_time}} ${{view}}`;
    if (view && localStorage[`truthgap.view.${{id}}`] !== given) {{
      localStorage[`MLflowLocalStorage-1.1-ExperimentPage-["${{id}}"]-ReactComponentState`] = view;
      localStorage[`truthgap.view.${{id}}`] = given;
    }}
  }}
}}
</script>"""


@pages.after_request
def _with_defaults(response: Response) -> Response:
    if request.path == "/" and response.status_code == 200:
        response.direct_passthrough = False
        response.set_data(response.get_data(as_text=True).replace("<head>", f"<head>{_SCRIPT}", 1))
        del response.headers["ETag"], response.headers["Last-Modified"]  # they are the file's, which this is not
    return response


class _TokenGuard:
    """Takes the token from a link, from the cookie that a link has set, or from MLFLOW_TRACKING_TOKEN's header."""

    def __init__(self, guarded: ASGIApp, token: str) -> None:
        self._guarded, self._token = guarded, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] == "/health"
        answer = self._guarded if is_open else self._answer_for(HTTPConnection(scope))
        await answer(scope, receive, send)

    def _answer_for(self, connection: HTTPConnection) -> ASGIApp:
        cookie = f"truthgap_ui_{connection.scope['server'][1]}"  # a browser shares cookies between ports
        if connection.scope["path"] == "/" and self._is_token(connection.query_params.get("token", "")):
            signed_in = RedirectResponse("/", 303)  # the browser keeps the part after "#"
            signed_in.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return signed_in
        bearer = connection.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(connection.cookies.get(cookie, "")) or self._is_token(bearer):
            return self._guarded
        return PlainTextResponse(_REFUSAL, 401)

    def _is_token(self, offered: str) -> bool:
        return bool(offered) and compare_digest(offered.encode(), self._token.encode())


app = _TokenGuard(mlflow_app, os.environ.get(TOKEN_VARIABLE, ""))
