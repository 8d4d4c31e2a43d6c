"""The scope that each route needs. A test fails for a route that is missing here."""

from typing import Final, Literal

from starlette.routing import compile_path

from modelkiln.models.store.records.keys import KeyScope

PUBLIC: Final = "public"
Needed = KeyScope | Literal["public"]

VERSION = "/models/{name}/versions/{number}"
V2_MODEL, V2_VERSION = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
ROUTES: dict[Needed, dict[str, list[str]]] = {
    PUBLIC: {
        "GET": [
            *("/", "/console/{file:path}"),
            *("/docs", "/docs/oauth2-redirect", "/openapi.json", "/static-offline-docs/{file:path}"),
            *("/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"),
        ]
    },
    "predict": {
        "GET": [
            *(
                "/algorithms",
                "/encoders",
                "/metrics",
                "/models",
                "/models/{name}",
                "/models/{name}/versions",
                VERSION,
            ),
            *("/v2", V2_MODEL, V2_VERSION, f"{V2_MODEL}/ready", f"{V2_VERSION}/ready"),
            *("/models/{reference}/ping", f"{VERSION}/drift"),
        ],
        "POST": [
            *("/predict", "/project", "/sample", "/forecast", "/models/{reference}/invocations"),
            *(f"{V2_MODEL}/infer", f"{V2_VERSION}/infer"),
            *("/v2/repository/index", "/v2/repository/models/{name}/load"),
        ],
    },
    "train": {
        "GET": [
            *("/datasets", "/datasets/{dataset}", "/jobs", "/jobs/{job}", "/jobs/{job}/events"),
            *(f"{VERSION}/artifact", f"{VERSION}/report", f"{VERSION}/performance", f"{VERSION}/comparison"),
            *("/jobs/{job}/result", "/jobs/{job}/request", f"{VERSION}/test-rows", f"{VERSION}/drift/bins"),
        ],
        "POST": [
            *("/datasets", "/train", "/train/plan", "/score", "/evaluate"),
            *("/jobs/{job}/cancel", "/models/{name}/outcomes"),
        ],
    },
    "admin": {
        "GET": ["/audit"],
        "POST": ["/models/{name}/versions", "/models/{name}/rollback", "/v2/repository/models/{name}/unload"],
        "PUT": ["/models/{name}/aliases/{alias}"],
        "DELETE": [
            *("/datasets/{dataset}", "/jobs/{job}"),
            *("/models/{name}", VERSION, "/models/{name}/aliases/{alias}"),
        ],
    },
}
_PATTERNS = [
    (method, compile_path(path)[0], needed)
    for needed, by_method in ROUTES.items()
    for method, paths in by_method.items()
    for path in paths
]


def needed_scope(method: str, path: str) -> Needed | None:
    """The scope that a request needs; None for a route that is not declared."""
    method = "GET" if method == "HEAD" else method
    return next(
        (needed for verb, pattern, needed in _PATTERNS if verb == method and pattern.match(path)), None
    )
