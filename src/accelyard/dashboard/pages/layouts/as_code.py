"""Download the fleet's settings as a file, and apply one."""

from starlette.datastructures import UploadFile
from starlette.responses import Response

from accelyard.conductor.as_code import export
from accelyard.conductor.as_code.steps import FileToApply
from accelyard.dashboard.request import PASTED_FILE, PageRequest
from accelyard.model.as_code import document
from accelyard.model.errors import AccelyardError


def download(request: PageRequest) -> Response:
    text = request.db.read(export.text, all_cards=bool(request.param("all_cards")))
    headers = {"Content-Disposition": 'attachment; filename="fleet.yaml"'}
    return Response(text, 200, headers, "application/yaml")


def show(request: PageRequest) -> Response:
    """Show the difference. Only the form that has shown it has the button that applies it."""
    pasted, upload = request.form.get(PASTED_FILE), request.form.get("file")
    text = pasted if isinstance(pasted, str) else ""
    digest, result = request.entered("digest") or None, None
    if request.is_post and not request.error:
        try:
            if isinstance(upload, UploadFile) and upload.filename:
                text = document.decode(upload.file.read(document.MAX_BYTES + 1))
            asked = FileToApply(
                text=text,
                prune=bool(request.entered("prune")),
                when_idle=bool(request.entered("when_idle")),
                config=request.entered("config") or None,
                hosts=request.entered("hosts").replace(",", " ").split(),
                selector=request.entered("selector") or None,
                digest=digest,
            )
            result = request.conductor.files.apply(
                request.caller, asked, request.context.gate.require, dry_run=not digest
            )
        except AccelyardError as error:
            request.error = error
    return request.show("as_code", text=text, result=result, applied=bool(digest))
