"""/api/v1/export and /api/v1/apply"""

from collections.abc import Awaitable

from msgspec import Struct
from starlette.responses import Response

from accelyard.api.request import ApiRequest, json_response
from accelyard.api.route import MIB, Route
from accelyard.api.v1.dry_run import Mode
from accelyard.conductor.as_code import export
from accelyard.conductor.as_code.steps import AppliedFile, FileChange, FileToApply


class ExportQuery(Struct):
    # Also write the present layout of each card for which none has been asked.
    all_cards: bool = False


class ExportedFile(Struct):
    # YAML.
    text: str


def export_file(request: ApiRequest) -> Awaitable[Response]:
    """Write profiles, quotas, hosts' labels and cards' layouts as YAML."""
    all_cards = request.params(ExportQuery).all_cards
    return request.run_bulk(
        lambda: json_response(ExportedFile(request.db.read(export.text, all_cards=all_cards)))
    )


def apply_file(request: ApiRequest) -> Awaitable[Response]:
    """Check a whole file, and make the fleet as it says. `failure` is set if that stops halfway."""
    dry_run, asked = request.params(Mode).dry_run, request.json(FileToApply)
    files, require = request.conductor.files, request.context.gate.require
    return request.run_bulk(
        lambda: json_response(files.apply(request.caller, asked, require, dry_run=dry_run))
    )


# fmt: off
ROUTES = (
    Route("GET", "/export", export_file, "accelyard:file:export",
          operation_id="files_export", query=ExportQuery, gives=ExportedFile),
    Route("POST", "/apply", apply_file, "accelyard:file:apply", 8 * MIB,
          operation_id="files_apply", query=Mode, takes=FileToApply, gives=AppliedFile),
)
# fmt: on

SCHEMA_NAMES: dict[type, str] = {
    AppliedFile: "AppliedFile",
    ExportedFile: "ExportedFile",
    ExportQuery: "ExportQuery",
    FileChange: "FileChange",
    FileToApply: "FileToApply",
}
