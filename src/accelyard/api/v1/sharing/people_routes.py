"""The routes of people, and the names of their schemas."""

from accelyard.api.route import MIB, Route
from accelyard.api.v1.dry_run import Mode
from accelyard.api.v1.sharing import people, users
from accelyard.conductor.people.users import Imported, Outcome, UserView
from accelyard.model.people.users import Entry, Role, UserChange
from accelyard.model.tally import FreeCards

_SELF, _READ, _CHANGE = (f"accelyard:user:{verb}" for verb in ("get_self", "get_all", "update"))

# fmt: off
ROUTES = (
    Route("GET", "/whoami", people.whoami, _SELF,
          operation_id="people_whoami", gives=people.Identity),
    Route("POST", "/whoami/link", people.new_link, _SELF,
          operation_id="people_new_link", gives=people.Link, status=201),
    Route("DELETE", "/whoami/token", people.revoke_own_token, _SELF,
          operation_id="people_revoke_own_token", status=204),
    Route("GET", "/free_cards", people.free_cards, "accelyard:capacity:get",
          operation_id="people_free_cards", gives=people.FreeCardsPage),
    Route("GET", "/users", users.index, _READ,
          operation_id="users_index", query=users.UserFilter, gives=users.UserPage),
    Route("POST", "/users", users.create, _CHANGE,
          operation_id="users_create", query=Mode, takes=users.NewUser, gives=UserView, status=201),
    Route("GET", "/users/{user}", users.show, _READ,
          operation_id="users_show", gives=UserView),
    Route("PATCH", "/users/{user}", users.change, _CHANGE,
          operation_id="users_change", query=Mode, takes=UserChange, gives=UserView),
    Route("DELETE", "/users/{user}", users.remove, _CHANGE,
          operation_id="users_remove", query=users.Removal, gives=UserView),
    Route("POST", "/users/{user}/tokens", users.create_token, "accelyard:user:token",
          operation_id="users_create_token", takes=users.NewToken,
          gives=users.IssuedToken, status=201),
    Route("POST", "/user_import", users.import_list, _CHANGE, 8 * MIB,
          operation_id="users_import", query=Mode,
          takes=users.UserImport, gives=users.ImportedUsers),
)
# fmt: on

SCHEMA_NAMES: dict[type, str] = {
    Entry: "UserEntry",
    FreeCards: "FreeCards",
    Imported: "ImportedUser",
    Outcome: "ImportOutcome",
    Role: "Role",
    UserChange: "UserChange",
    UserView: "UserView",
    people.FreeCardsPage: "FreeCardsPage",
    people.Identity: "Identity",
    people.Link: "SignInLink",
    users.ImportedUsers: "ImportedUsers",
    users.IssuedToken: "IssuedToken",
    users.NewToken: "NewToken",
    users.NewUser: "NewUser",
    users.Removal: "UserRemoval",
    users.UserFilter: "UserFilter",
    users.UserImport: "UserImport",
    users.UserPage: "UserPage",
}
