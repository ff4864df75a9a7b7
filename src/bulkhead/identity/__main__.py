from bulkhead.identity.credentials import Credentials
from bulkhead.identity.grants import Grants
from bulkhead.identity.people import MIGRATIONS, People
from bulkhead.store.database import Database
from bulkhead.wire import boot, rpc, sockets
from bulkhead.wire.words import Json, Mode


async def start(settings: Json) -> rpc.Methods:
    db = Database(f"{sockets.STATE}/people.db", settings["key"], MIGRATIONS, "identity store")
    people = People(db, settings["local_token"])
    credentials = Credentials(settings["secrets"])
    grants = Grants(settings["config"]["mode"], list(settings["config"]["connectors"]))

    def issue(mode: Mode | None, api_token: str = "", person: str | None = None) -> str:
        return grants.issue(people.authorize(api_token, "user")["name"] if person is None else person, mode)

    await rpc.serve(sockets.path("gateway", "identity"), {"authorize": people.authorize})
    await rpc.serve(
        sockets.path("proxy", "identity"),
        {
            "authorize": people.authorize,
            "endpoints": lambda: settings["endpoints"],
            "credential": credentials.credential,
            "rejected": credentials.rejected,
            "issue": issue,
            "redeem": grants.redeem,
        },
    )
    return {"replace_secrets": credentials.replace, "new_token": people.new_token, "trouble": credentials.trouble}


boot.run(start)
