"""modelkiln's own application, for another ASGI server."""

from modelkiln.models.common.settings import Settings
from modelkiln.service.server.run import tuned_app

app = tuned_app(Settings(worker=False), None)
